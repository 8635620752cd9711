/**
 * Notes that a try of body may yet be charged, and reports whether it can be sent again. Its ID must then stay, to tell the two for one.
 * @param {Json} body
 */
export function outlivesDoubt(body: Json): boolean;
/** @param {Json} answer @returns {Decision} */
export function decisionOf(answer: Json): Decision;
/**
 * Returns what stands in the place of a decision in the answer to body, if anything does. For a DroppedId, it takes the ID off body.
 * @param {Json} answer @param {Json} body
 * @returns {Error | undefined}
 */
export function errorIn(answer: Json, body: Json, status?: number): Error | undefined;
/** @param {Decision} decision */
export function granted(decision: Decision): Decision;
/** @param {string} name @param {number} ms */
export function duration(name: string, ms: number): string;
/**
 * JSON spells NaN as null, which a node would take for an absent cost, and so for 1.
 * @param {unknown} cost
 */
export function checkCost(cost: unknown): void;
/** @param {Limits} limit @param {string} key @param {Fields} fields */
export function bodyOf(limit: Limits, key: string, fields: Fields): Json;
/**
 * Gives body a request ID unless it has one, so that any node may be sent it again. The prefix has it
 * remembered for a minute and not ten, which is enough for a fail-over and spares the cluster's memory.
 * @param {Json} body
 */
export function withId(body: Json): Json;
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
export class Undecided extends Error {
}
/** A node may have lacked room only for the call's ID, so the call goes to it again with none. */
export class DroppedId extends Undecided {
}
/**
 * The optional fields of a call, as in the HTTP API.
 */
export type Fields = {
    cost?: number | undefined;
    tier?: string | undefined;
    class?: string | undefined;
    priority?: number | undefined;
    fairKey?: string | undefined;
    rule?: string | Record<string, unknown> | undefined;
    anchor?: string | Date | undefined;
    /**
     * The client makes one up if it is absent, and sends none if it is empty.
     */
    id?: string | undefined;
};
/**
 * One of several limits that are charged together or not at all.
 */
export type Request = Fields & {
    limit: string;
    key?: string;
};
export type Limits = string | Request[];
export type Json = Record<string, any>;
/**
 * The cluster's answer.
 */
export type Decision = {
    allowed: boolean;
    reason: "" | "over_limit" | "queue_full" | "paused" | "never";
    limit: string;
    capacity: number;
    remaining: number;
    retryAfterMs: number;
    resetAfterMs: number;
    /**
     * The limit never refuses.
     */
    shadow: boolean;
    /**
     * A shadow limit would have refused, for the reason given.
     */
    shadowed: boolean;
    /**
     * The limit's on_unavailable answered, not the cluster.
     */
    degraded: boolean;
    estimated: boolean;
    repeated: boolean;
    /**
     * Only a peek has it.
     */
    used: number | undefined;
    permit: string;
    permitForMs: number;
    reservation: string;
    booking: string;
    /**
     * The time until a booked slot.
     */
    delayMs: number;
};
