/** @typedef {import("./api.js").Decision} Decision */
/** @typedef {import("./api.js").Request} Request */
/** @typedef {import("./client.js").Client} Client */
/** @typedef {import("node:http").IncomingMessage & {ip?: string}} Incoming */
/** @typedef {import("node:http").ServerResponse} Response */
/**
 * Returns middleware that answers 429 to a request over the limit, and 503 if no node can decide.
 * A concurrency limit's permit is held until the handler ends the response.
 * @template {Incoming} R
 * @param {Client} client
 * @param {string | ((req: R) => Request[] | Promise<Request[]>)} limit A name, or the requests to charge together; with none, the request is exempt.
 * @param {object} options
 * @param {(req: R) => string | undefined | Promise<string | undefined>} [options.key] Goes with a name. The default is the client's address.
 * @param {number} [options.waitMs] How long a request may queue.
 * @param {(error: UnavailableError | PermitLostError) => void} [options.onUnavailable] Hears the cause of each 503. The default logs it.
 * @returns {(req: R, res: Response, next: (error?: unknown) => void) => void}
 */
export function rateLimit<R extends Incoming>(client: Client, limit: string | ((req: R) => Request[] | Promise<Request[]>), { key, waitMs, onUnavailable }?: {
    key?: ((req: R) => string | undefined | Promise<string | undefined>) | undefined;
    waitMs?: number | undefined;
    onUnavailable?: ((error: UnavailableError | PermitLostError) => void) | undefined;
}): (req: R, res: Response, next: (error?: unknown) => void) => void;
export { addressKey };
/** A store for express-rate-limit, from version 6. Give each limiter a store with a name of its own. */
export class RateLimitStore {
    /** @param {Client} client @param {string} name A limit that the limits file does not define. */
    constructor(client: Client, name: string);
    /** @private */
    private client;
    /** The limit's name, by which express-rate-limit tells two stores' keys apart. */
    prefix: string;
    localKeys: boolean;
    /** @private */
    private rule;
    /** @param {{windowMs: number}} options */
    init({ windowMs }: {
        windowMs: number;
    }): void;
    /** @param {string} key */
    increment(key: string): Promise<{
        totalHits: number;
        resetTime: Date;
    }>;
    /** @param {string} key */
    get(key: string): Promise<{
        totalHits: number;
        resetTime: Date;
    } | undefined>;
    /** @param {string} key */
    decrement(key: string): Promise<void>;
    /** @param {string} key */
    resetKey(key: string): Promise<void>;
}
export type Decision = import("./api.js").Decision;
export type Request = import("./api.js").Request;
export type Client = import("./client.js").Client;
export type Incoming = import("node:http").IncomingMessage & {
    ip?: string;
};
export type Response = import("node:http").ServerResponse;
import { UnavailableError } from "./errors.js";
import { PermitLostError } from "./errors.js";
import { addressKey } from "./keys.js";
