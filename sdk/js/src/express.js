// Middleware for Express and Connect, and a store for express-rate-limit.

import {PermitLostError, RefusedError, RequestError, UnavailableError} from "./errors.js";
import {addressKey, anonymous, chosenKey, fitKey} from "./keys.js";

export {addressKey};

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
export function rateLimit(client, limit, {key, waitMs = 0, onUnavailable = error => console.warn(`rlnode: answering 503: ${error.message}`)} = {}) {
  /**
   * Reports whether the request may go on.
   * @param {R} req @param {Response} res
   */
  async function admit(req, res) {
    const address = addressKey(req.ip || req.socket.remoteAddress);
    const orAnonymous = (/** @type {string | undefined} */ chosen) => chosen ? chosenKey(String(chosen)) : anonymous + address;
    const requests = typeof limit === "string" ? [{limit, key: key ? orAnonymous(await key(req)) : address}]
      : (await limit(req)).map(request => "key" in request ? {...request, key: orAnonymous(request.key)} : request);
    if (requests.length === 0) {
      return true;
    }
    const hangUp = waitMs > 0 ? new AbortController() : undefined;
    if (hangUp) {
      res.once("close", () => hangUp.abort());
    }
    try {
      const queueing = {waitMs, signal: hangUp && hangUp.signal}, {limit: name, key: only, ...fields} = requests[0];
      const permit = await (requests.length > 1 ? client.acquire(requests, "", queueing) : client.acquire(name, only, {...fields, ...queueing}));
      if (permit.decision.permit) {
        holdUntilEnd(permit, res);
      }
      setHeaders(res, permit.decision);
      return true;
    } catch (error) {
      if (error instanceof RefusedError) {
        const {limit, reason} = error.decision, type = "https://iana.org/assignments/http-problem-types#quota-exceeded";
        setHeaders(res, error.decision);
        refuse(res, {type, title: "Rate limit exceeded", status: 429, "violated-policies": [limit], limit, reason});
      } else if (error instanceof UnavailableError || error instanceof PermitLostError) {
        onUnavailable(error); // The cause names nodes, so the visitor does not see it.
        refuse(res, {type: "about:blank", title: "Service Unavailable", status: 503, detail: "The rate limiter could not decide.", reason: "unavailable"});
      } else if (error instanceof RequestError && error.message.startsWith("key: ")) { // Only that is the visitor's fault.
        refuse(res, {type: "about:blank", title: "Bad Request", status: 400, detail: error.message});
      } else if (!(hangUp && hangUp.signal.aborted)) {
        throw error;
      }
      return false;
    }
  }
  // Express takes next(undefined) and next("route") for permission, so whatever was thrown must reach it as an Error.
  return (req, res, next) => void admit(req, res).then(
    admitted => admitted && next(),
    cause => next(cause instanceof Error ? cause : new Error("the request's limits or key could not be found", {cause})));
}

/**
 * A handler goes on working after its visitor hangs up, so that must not free the permit. But then
 * it may never end the response, so the permit is left to expire.
 * @param {import("./permit.js").Permit} permit @param {Response} res
 */
function holdUntilEnd(permit, res) {
  const end = res.end;
  res.end = (/** @type {unknown[]} */ ...args) => {
    permit.release();
    return Reflect.apply(end, res, args);
  };
  if (res.destroyed) {
    permit.stopRenewing();
  }
  res.once("close", () => permit.stopRenewing());
}

/**
 * Describes the quota. An unlimited rule has none, and clients must not be held to a shadow limit's.
 * @param {Response} res @param {Decision} decision
 */
function setHeaders(res, decision) {
  if (!decision.allowed && decision.reason !== "never") {
    res.setHeader("Retry-After", Math.max(Math.ceil(decision.retryAfterMs / 1000), 1));
  }
  if (!decision.shadow && (decision.capacity > 0 || !decision.allowed)) {
    res.setHeader("X-RateLimit-Limit", decision.capacity);
    res.setHeader("X-RateLimit-Remaining", decision.remaining);
    if (!decision.permit) { // Permits come back on release, and not at a time.
      res.setHeader("X-RateLimit-Reset", Math.ceil((Date.now() + decision.resetAfterMs) / 1000));
    }
  }
}

/** @param {Response} res @param {{status: number} & Record<string, unknown>} problem An RFC 9457 document. */
function refuse(res, problem) {
  res.statusCode = problem.status;
  res.setHeader("Content-Type", "application/problem+json");
  res.end(JSON.stringify(problem));
}

/** A store only counts, and its middleware compares, so the window must hold more than any limit. */
const roomy = 1e15;

/** A store for express-rate-limit, from version 6. Give each limiter a store with a name of its own. */
export class RateLimitStore {
  /** @param {Client} client @param {string} name A limit that the limits file does not define. */
  constructor(client, name) {
    if (!name) {
      throw new TypeError("a store needs the name of a limit");
    }
    /** @private */
    this.client = client;
    /** The limit's name, by which express-rate-limit tells two stores' keys apart. */
    this.prefix = name;
    this.localKeys = false;
    /** @private */
    this.rule = "";
  }

  /** @param {{windowMs: number}} options */
  init({windowMs}) {
    this.rule = `fixed_window: ${roomy}/${Math.ceil(windowMs)}ms`;
  }

  /** @param {string} key */
  async increment(key) {
    return hitsOf(await this.client.check(this.prefix, fitKey(String(key)), {rule: this.rule}));
  }

  /** @param {string} key */
  async get(key) {
    const hits = hitsOf(await this.client.peek(this.prefix, fitKey(String(key)), {rule: this.rule}));
    return hits.totalHits > 0 ? hits : undefined;
  }

  /** @param {string} key */
  async decrement(key) {
    // express-rate-limit calls this from an event of the response, where a rejection would end the process. The hit then stays counted.
    await this.client.refund(this.prefix, fitKey(String(key)), {rule: this.rule}).catch(error => console.warn(`rlnode: a hit stays counted: ${error.message}`));
  }

  /** @param {string} key */
  async resetKey(key) {
    await this.client.reset(this.prefix, fitKey(String(key)), {rule: this.rule});
  }
}

/**
 * A key that the cluster refuses, such as a paused one, is over every limit.
 * @param {Decision} decision
 */
function hitsOf({allowed, capacity, remaining, retryAfterMs, resetAfterMs}) {
  return {totalHits: allowed ? capacity - remaining : roomy, resetTime: new Date(Date.now() + (retryAfterMs || resetAfterMs))};
}
