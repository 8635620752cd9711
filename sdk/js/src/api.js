// Requests and decisions, and their spelling in the HTTP API.

import {randomUUID} from "node:crypto";
import {PermitLostError, RefusedError, RequestError, UnavailableError} from "./errors.js";

/**
 * The optional fields of a call, as in the HTTP API.
 * @typedef {object} Fields
 * @property {number} [cost]
 * @property {string} [tier]
 * @property {string} [class]
 * @property {number} [priority]
 * @property {string} [fairKey]
 * @property {string | Record<string, unknown>} [rule]
 * @property {string | Date} [anchor]
 * @property {string} [id] The client makes one up if it is absent, and sends none if it is empty.
 */

/** @typedef {Fields & {limit: string, key?: string}} Request One of several limits that are charged together or not at all. */
/** @typedef {string | Request[]} Limits */
/** @typedef {Record<string, any>} Json */

/**
 * The cluster's answer.
 * @typedef {object} Decision
 * @property {boolean} allowed
 * @property {"" | "over_limit" | "queue_full" | "paused" | "never"} reason
 * @property {string} limit
 * @property {number} capacity
 * @property {number} remaining
 * @property {number} retryAfterMs
 * @property {number} resetAfterMs
 * @property {boolean} shadow The limit never refuses.
 * @property {boolean} shadowed A shadow limit would have refused, for the reason given.
 * @property {boolean} degraded The limit's on_unavailable answered, not the cluster.
 * @property {boolean} estimated
 * @property {boolean} repeated
 * @property {number | undefined} used Only a peek has it.
 * @property {string} permit
 * @property {number} permitForMs
 * @property {string} reservation
 * @property {string} booking
 * @property {number} delayMs The time until a booked slot.
 */

/** A node could not decide the call, and another may do better. */
export class Undecided extends Error {}

/** A node may have lacked room only for the call's ID, so the call goes to it again with none. */
export class DroppedId extends Undecided {}

/** Marks a body whose ID the client made, until a try of unknown fate has carried that. The ID is empty once it has been dropped. */
const ownId = Symbol("ownId");

/**
 * Notes that a try of body may yet be charged, and reports whether it can be sent again. Its ID must then stay, to tell the two for one.
 * @param {Json} body
 */
export function outlivesDoubt(body) {
  return !(ownId in body) || body.id !== "" && Reflect.deleteProperty(body, ownId);
}

/** @param {Json} answer @returns {Decision} */
export function decisionOf(answer) {
  if (typeof answer.allowed !== "boolean") {
    throw new Error("the answer has no decision");
  }
  return {
    allowed: answer.allowed, reason: answer.reason || "", limit: answer.limit, capacity: answer.capacity, remaining: answer.remaining,
    retryAfterMs: answer.retry_after_ms, resetAfterMs: answer.reset_after_ms,
    shadow: !!answer.shadow, shadowed: !!answer.shadowed, degraded: !!answer.degraded, estimated: !!answer.estimated, repeated: !!answer.repeated,
    used: answer.used, permit: answer.permit || "", permitForMs: answer.permit_for_ms || 0,
    reservation: answer.reservation || "", booking: answer.booking || "", delayMs: answer.delay_ms || 0,
  };
}

/**
 * Returns what stands in the place of a decision in the answer to body, if anything does. For a DroppedId, it takes the ID off body.
 * @param {Json} answer @param {Json} body
 * @returns {Error | undefined}
 */
export function errorIn(answer, body, status = 400) {
  const reason = answer.allowed ? "" : answer.reason;
  if (reason === "out_of_memory" && ownId in body && body.id) {
    body.id = "";
    return new DroppedId();
  }
  if (reason === "unavailable" && outlivesDoubt(body)) { // A node that dies now leaves its try charged, and only an ID would show that.
    return new Undecided(answer.error || reason);
  }
  if (reason === "unavailable" || reason === "out_of_memory") {
    return new UnavailableError(answer.error || reason);
  }
  if (status >= 500 || status === 408) { // This may be a gateway's word, and the node behind it may have charged.
    return new Error(answer.error || `status ${status}`);
  }
  if (answer.error === undefined) {
    return undefined;
  }
  return status === 409 ? new PermitLostError(answer.error) : new RequestError(answer.error, status);
}

/** @param {Decision} decision */
export function granted(decision) {
  if (!decision.allowed) {
    throw new RefusedError(decision);
  }
  return decision;
}

/** @param {string} name @param {number} ms */
export function duration(name, ms) {
  if (!(Number.isFinite(ms) && ms >= 0)) {
    throw new RequestError(`${name}: must be a number of milliseconds, not ${ms}`);
  }
  return `${Math.ceil(ms)}ms`;
}

/**
 * JSON spells NaN as null, which a node would take for an absent cost, and so for 1.
 * @param {unknown} cost
 */
export function checkCost(cost) {
  if (cost !== undefined && !Number.isInteger(cost)) {
    throw new RequestError(`cost: must be a whole number, not ${cost}`);
  }
}

/** @param {Fields} fields @returns {Json} */
function spelled({fairKey, ...body}) {
  checkCost(body.cost);
  return fairKey === undefined ? body : {...body, fair_key: fairKey};
}

/** @param {Limits} limit @param {string} key @param {Fields} fields */
export function bodyOf(limit, key, fields) {
  const body = spelled(fields);
  if (Array.isArray(limit)) {
    body.all = limit.map(spelled);
  } else {
    body.limit = limit;
  }
  body.key = key;
  return body;
}

/**
 * Gives body a request ID unless it has one, so that any node may be sent it again. The prefix has it
 * remembered for a minute and not ten, which is enough for a fail-over and spares the cluster's memory.
 * @param {Json} body
 */
export function withId(body) {
  if ((body.id === undefined || body.id === null) && !(body.all && body.all.some((/** @type {Json} */ request) => request.id))) {
    Object.assign(body, {id: "~1m:" + randomUUID(), [ownId]: true});
  }
  return body;
}
