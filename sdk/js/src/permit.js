import {setTimeout as sleep} from "node:timers/promises";
import {decisionOf, granted} from "./api.js";
import {PermitLostError} from "./errors.js";

/** A permit that is renewed after a third of its life, and given up with a tenth left. A decision that has none needs neither. */
export class Permit {
  /**
   * @param {import("./cluster.js").Cluster} cluster @param {import("./api.js").Json} body @param {import("./api.js").Decision} decision
   * @param {number} asked When the permit was asked for, which its life counts from.
   */
  constructor(cluster, body, decision, asked) {
    this.decision = decision;
    /** @private */
    this.cluster = cluster;
    /** @private */
    this.body = body;
    /** @private */
    this.losing = new AbortController();
    /** @private */
    this.renewing = new AbortController();
    /** @private */
    this.safeUntil = Infinity;
    /** @private @type {Promise<void> | undefined} */
    this.released = undefined;
    if (decision.permit) {
      this.keep(asked).catch(cause => this.renewing.signal.aborted || this.lose(cause));
    }
  }

  /** Aborts with a PermitLostError shortly before the permit could go to anyone else. */
  get signal() {
    return this.losing.signal;
  }

  /** Stops renewing, so that the permit expires unless it is released first. */
  stopRenewing() {
    if (this.decision.permit && !this.renewing.signal.aborted) {
      this.renewing.abort();
      if (performance.now() >= this.safeUntil) { // The event loop was too busy to renew it.
        this.lose();
      }
    }
  }

  /** Frees the permit. It never fails, because a permit that could not be released expires. */
  async release() {
    this.stopRenewing();
    if (this.decision.permit) {
      await (this.released = this.released || this.cluster.call("release", this.body, () => {}).catch(() => {}));
    }
  }

  /** @private @param {unknown} [cause] */
  lose(cause) {
    this.losing.abort(new PermitLostError(`the permit of "${this.decision.limit}" could not be renewed`, {cause}));
  }

  /** @private @param {number} since */
  async keep(since) {
    const {signal} = this.renewing;
    for (let life = this.decision.permitForMs; ;) {
      this.safeUntil = since + life * 0.9;
      await sleep(Math.min(Math.max(since + life / 3 - performance.now(), 0), 2 ** 31 - 1), undefined, {signal, ref: false});
      since = performance.now();
      const terms = {deadline: this.safeUntil, patienceMs: Math.min(this.cluster.attemptTimeoutMs, life / 4), signal};
      life = granted(await this.cluster.call("renew", this.body, decisionOf, terms)).permitForMs;
    }
  }
}
