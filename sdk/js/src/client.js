import {bodyOf, checkCost, decisionOf, duration, granted, withId} from "./api.js";
import {Batcher} from "./batcher.js";
import {Cluster} from "./cluster.js";
import {PermitLostError} from "./errors.js";
import {Permit} from "./permit.js";

/** @typedef {import("./api.js").Fields} Fields */
/** @typedef {import("./api.js").Limits} Limits */
/** @typedef {{waitMs?: number, signal?: AbortSignal}} Queueing An abort takes the call out of its queue. */

/**
 * A client of an rlnode cluster.
 *
 * Each call takes a limit's name and a key, or a list of requests that are charged together or not at all.
 * It rejects with an UnavailableError if no node can decide, and with a RequestError if it is wrong.
 */
export class Client {
  /**
   * Makes a client, which connects at its first call.
   * @param {string | string[]} urls The nodes, or one string with commas.
   * @param {import("./cluster.js").Options} options
   */
  constructor(urls, options = {}) {
    /** @private */
    this.cluster = new Cluster(urls, options);
    /** @private */
    this.batcher = new Batcher(this.cluster);
  }

  /**
   * Spends the cost if it fits now. A refusal is returned, not thrown. Checks of one turn of the event loop leave as one batch.
   * @param {Limits} limit @param {string} key @param {Fields} fields
   */
  async check(limit, key = "", fields = {}) {
    const body = withId(bodyOf(limit, key, fields));
    return body.all ? this.cluster.call("check", body, decisionOf) : this.batcher.check(body);
  }

  /**
   * Answers as check would, and spends nothing.
   * @param {string} limit @param {string} key @param {Fields} fields
   */
  async peek(limit, key = "", fields = {}) {
    return this.cluster.call("peek", bodyOf(limit, key, fields), decisionOf);
  }

  /**
   * Queues until the cost fits. It throws a RefusedError if that is not within timeoutMs.
   * @param {Limits} limit @param {string} key @param {Fields & {timeoutMs: number, signal?: AbortSignal}} options
   */
  async wait(limit, key, {timeoutMs, signal, ...fields}) {
    duration("timeoutMs", timeoutMs);
    if (timeoutMs === 0 && !signal) {
      return granted(await this.check(limit, key, fields));
    }
    return granted(await this.cluster.call("check", withId(bodyOf(limit, key, fields)), decisionOf, {waitMs: timeoutMs, signal}));
  }

  /**
   * Takes the first free slot, which is the decision's delayMs from now. It throws a RefusedError if that is further off than withinMs.
   * @param {Limits} limit @param {string} key @param {Fields & {withinMs: number}} options
   */
  async book(limit, key, {withinMs, ...fields}) {
    return granted(await this.cluster.call("check", {...withId(bodyOf(limit, key, fields)), book: duration("withinMs", withinMs)}, decisionOf));
  }

  /**
   * Frees a booked slot, and reports whether it was still ahead. After a fail-over that may be false of a slot that this call freed.
   * @param {string} booking
   */
  async cancel(booking) {
    return this.cluster.call("cancel", {booking}, answer => answer.cancelled === true);
  }

  /**
   * Spends an estimate, for settle to correct. It throws a RefusedError if that does not fit.
   * @param {Limits} limit @param {string} key @param {Fields & Queueing & {expiresInMs?: number, releaseOnExpiry?: boolean}} options
   */
  async reserve(limit, key = "", {waitMs, signal, expiresInMs = 300000, releaseOnExpiry = false, ...fields} = {}) {
    const body = {...withId(bodyOf(limit, key, fields)), for: duration("expiresInMs", expiresInMs), on_expiry: releaseOnExpiry ? "release" : "charge"};
    return granted(await this.cluster.call("reserve", body, decisionOf, {waitMs, signal}));
  }

  /**
   * Puts the real cost, or one for each limit, in the place of a reservation's estimate.
   * @param {string} reservation @param {number | Record<string, number>} cost
   */
  async settle(reservation, cost) {
    const each = cost && typeof cost === "object";
    (each ? Object.values(cost) : [cost]).forEach(checkCost);
    return this.cluster.call("settle", {reservation, [each ? "costs" : "cost"]: cost}, decisionOf);
  }

  /**
   * Spends the cost whether or not it fits.
   * @param {string} limit @param {string} key @param {Fields} fields
   */
  async charge(limit, key = "", fields = {}) {
    return this.cluster.call("charge", withId(bodyOf(limit, key, fields)), decisionOf);
  }

  /**
   * Gives the cost back.
   * @param {string} limit @param {string} key @param {Fields} fields
   */
  async refund(limit, key = "", fields = {}) {
    return this.cluster.call("refund", withId(bodyOf(limit, key, fields)), decisionOf);
  }

  /**
   * Forgets what the key has spent. It needs an admin's credential.
   * @param {string} limit @param {string} key @param {Fields} fields
   */
  async reset(limit, key = "", fields = {}) {
    // A reset has no request ID, and a second one would forget what was spent after the first.
    return this.cluster.call("reset", bodyOf(limit, key, fields), decisionOf, {once: true});
  }

  /**
   * Takes a concurrency limit's permit, and renews it until it is released. It throws a RefusedError if none comes within waitMs.
   * @param {Limits} limit @param {string} key @param {Fields & Queueing} options
   */
  async acquire(limit, key = "", {waitMs = 0, signal, ...fields} = {}) {
    let asked = performance.now(), decision = await this.wait(limit, key, {...fields, timeoutMs: waitMs, signal});
    const body = {...bodyOf(limit, key, fields), permit: decision.permit};
    if (decision.permit && performance.now() - asked >= decision.permitForMs / 3) { // The answer may have lain unread for all that time.
      asked = performance.now();
      decision = {...decision, permitForMs: granted(await this.cluster.call("renew", body, decisionOf)).permitForMs};
      if (performance.now() - asked >= decision.permitForMs * 0.9) {
        throw new PermitLostError(`the permit of "${decision.limit}" had expired before its renewal was read`);
      }
    }
    return new Permit(this.cluster, body, decision, asked);
  }

  /**
   * Holds a permit while work runs. If it cannot be renewed, work's signal aborts, and the call throws a PermitLostError once work ends.
   * @template T
   * @param {Limits} limit @param {string} key @param {Fields & Queueing} options @param {(signal: AbortSignal) => T | Promise<T>} work
   * @returns {Promise<T>}
   */
  async withPermit(limit, key, options, work) {
    const permit = await this.acquire(limit, key, options);
    try {
      const result = await work(permit.signal);
      permit.stopRenewing();
      if (permit.signal.aborted) {
        throw permit.signal.reason;
      }
      return result;
    } catch (error) {
      throw permit.signal.aborted && error instanceof Error && error.name === "AbortError" ? permit.signal.reason : error;
    } finally {
      await permit.release();
    }
  }

  /** Closes the idle connections, which do not keep a process alive anyway. A later call opens another. */
  close() {
    this.cluster.close();
  }
}
