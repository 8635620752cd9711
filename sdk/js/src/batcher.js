import {DroppedId, Undecided, decisionOf, errorIn, outlivesDoubt} from "./api.js";
import {RequestError, UnavailableError} from "./errors.js";

/** @typedef {import("./api.js").Decision} Decision */
/** @typedef {import("./api.js").Json} Json */
/** @typedef {{body: Json, since: number, resolve: (decision: Decision) => void, reject: (error: unknown) => void}} Check */

const maxBatch = 1000; // A node takes no more.
const maxBatches = 8; // While this many are under way, further checks gather, so a stall does not open a connection for each.

/** Sends the checks that are made in one turn of the event loop as one batch. */
export class Batcher {
  /** @param {import("./cluster.js").Cluster} cluster */
  constructor(cluster) {
    /** @private */
    this.cluster = cluster;
    /** @private @type {Check[]} */
    this.gathered = [];
    /** @private */
    this.senders = 0;
  }

  /** @param {Json} body @returns {Promise<Decision>} */
  check(body) {
    return new Promise((resolve, reject) => {
      if (this.gathered.push({body, since: performance.now(), resolve, reject}) % maxBatch === 1 && this.senders < maxBatches) {
        this.senders++;
        setImmediate(() => this.sendGathered());
      }
    });
  }

  /** @private */
  async sendGathered() {
    if (this.gathered.length > 0) {
      await this.send(this.gathered.splice(0, maxBatch));
    }
    if (this.gathered.length > 0) {
      setImmediate(() => this.sendGathered());
    } else {
      this.senders--;
    }
  }

  /**
   * Ends at the first answer, though some checks may have to be sent again. Others are waiting
   * for this sender, and one key that is in doubt must not hold them up for a whole time-out.
   * @private @param {Check[]} checks @returns {Promise<void>}
   */
  send(checks) {
    return new Promise(answered => this.decide(checks, answered).then(answered));
  }

  /**
   * Gives each check its result. A later try has only those that are still undecided.
   * @private @param {Check[]} checks @param {() => void} answered
   */
  async decide(checks, answered) {
    const body = {checks: checks.map(check => check.body)}, oldest = checks[0].since;
    const read = (/** @type {Json} */ {results}) => {
      if (results.length !== checks.length) {
        throw new Error("the answer does not match the batch");
      }
      answered();
      /** @type {Undecided | undefined} */
      let undecided;
      checks = checks.filter((check, i) => {
        const error = errorIn(results[i], check.body);
        if (error instanceof Undecided) {
          undecided = undecided && error instanceof DroppedId ? undecided : error;
          return true;
        }
        return error ? check.reject(error) : check.resolve(decisionOf(results[i]));
      });
      if (undecided) {
        body.checks = checks.map(check => check.body);
        throw undecided;
      }
    };
    const mayRepeat = (/** @type {Error} */ failure) => {
      checks = checks.filter(check => outlivesDoubt(check.body) || check.reject(failure));
      body.checks = checks.map(check => check.body);
      return checks.length > 0;
    };
    try {
      await this.cluster.call("batch", body, read, {deadline: oldest + this.cluster.timeoutMs, mayRepeat});
    } catch (error) {
      if (error instanceof RequestError && [400, 403, 413].includes(error.httpStatus)) {
        const half = checks.length >> 1;
        if (half > 0) { // One check that is malformed or forbidden fails a whole batch uncharged, and must not fail its neighbours.
          await this.send(checks.slice(0, half));
          await this.send(checks.slice(half));
          return;
        }
        error.message = error.message.replace(/^checks\[0\]\./, "");
      }
      // The oldest check's time-out must not end those that came well after it.
      const last = error instanceof UnavailableError ? oldest + this.cluster.timeoutMs / 10 : Infinity;
      const newer = checks.filter(check => check.since > last || check.reject(error));
      if (newer.length > 0) {
        await this.send(newer);
      }
    }
  }
}
