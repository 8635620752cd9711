// Which node a call goes to, and when it is sent again.

import http from "node:http";
import https from "node:https";
import {isIPv4} from "node:net";
import {setTimeout as sleep} from "node:timers/promises";
import {DroppedId, Undecided, duration, errorIn, outlivesDoubt} from "./api.js";
import {RequestError, RlnodeError, UnavailableError} from "./errors.js";

/** @typedef {import("./api.js").Json} Json */

/**
 * @typedef {object} Options
 * @property {string} [token]
 * @property {import("node:tls").ConnectionOptions} [tls] For https: ca in the place of the system's authorities, and cert and key for a client certificate.
 * @property {boolean} [plaintext] Lets a token leave this machine over http.
 * @property {number} [timeoutMs] Bounds a call with all its tries, on top of any wait. The default is 5,000.
 * @property {number} [attemptTimeoutMs] How long one node may be silent. It should be over the nodes' --failover-wait. The default is 2,000.
 */

/**
 * Times are on the clock of performance.now. mayRepeat says whether to go on after a try of unknown fate.
 * With once, no try follows one that a node may have read.
 * @typedef {{waitMs?: number, deadline?: number, patienceMs?: number, signal?: AbortSignal, once?: boolean, mayRepeat?: (failure: Error) => boolean}} Terms
 */
/** @typedef {{url: string, send: typeof http.request, options: http.RequestOptions, prefix: string, agent: http.Agent, heard: number}} Node */

const returnHomeMs = 60000;
const maxIdleMs = 60000; // A node closes a connection after twice as long.
const maxTimeoutMs = 30000; // This keeps every resend well within the minute for which its request ID is remembered.
const maxAnswerChars = 8 << 20;

class Silence extends Error {}

export class Cluster {
  /** @param {string | string[]} urls @param {Options} options */
  constructor(urls, {token = "", tls, plaintext = false, timeoutMs = 5000, attemptTimeoutMs = 2000, ...unknown}) {
    if (Object.keys(unknown).length > 0) {
      throw new TypeError(`unknown option ${Object.keys(unknown)}`);
    }
    if (!(timeoutMs > 0 && timeoutMs <= maxTimeoutMs && attemptTimeoutMs > 0)) {
      throw new RangeError(`timeouts must be above 0, and timeoutMs at most ${maxTimeoutMs}`);
    }
    if (/[^ -~]/.test(token.trim())) {
      throw new TypeError("token must be one line of ASCII");
    }
    this.nodes = (typeof urls === "string" ? urls.split(",") : urls).map(url => nodeAt(url.trim(), token.trim(), tls, plaintext === true));
    if (this.nodes.length === 0) {
      throw new TypeError("urls must name at least one node");
    }
    this.timeoutMs = timeoutMs;
    this.attemptTimeoutMs = attemptTimeoutMs;
    // Each client has a home, so that a fleet spreads over the nodes, and does again after a rolling restart.
    this.home = this.current = this.nodes[Math.floor(Math.random() * this.nodes.length)];
    this.returnAt = 0;
  }

  /**
   * Makes one call through all its tries. read turns a node's answer into the result.
   * @template T
   * @param {string} name @param {Json} body @param {(answer: Json) => T} read @param {Terms} terms
   * @returns {Promise<T>}
   */
  async call(name, body, read, {waitMs = 0, deadline, patienceMs = this.attemptTimeoutMs, signal, once = false, mayRepeat = () => outlivesDoubt(body)} = {}) {
    duration("the time to wait", waitMs);
    const waitUntil = performance.now() + waitMs;
    deadline = deadline || waitUntil + this.timeoutMs;
    for (let tries = 1; ; tries++) {
      const now = performance.now(), node = this.pick(now);
      if (now >= deadline) {
        throw new UnavailableError("the time ran out before a node could be asked");
      }
      const text = encode(now < waitUntil ? {...body, wait: duration("wait", waitUntil - now)} : body);
      try {
        const answerBy = Math.min(Math.max(now, waitUntil) + patienceMs, deadline);
        const response = await exchange(node, "/v1/" + name, text, answerBy, patienceMs, signal);
        const answer = JSON.parse(response.text), error = errorIn(answer, body, response.status);
        if (error || !(response.status === 200 || response.status === 429 && answer.allowed === false)) {
          throw error || new Error(`status ${response.status} with no decision`);
        }
        return read(answer);
      } catch (thrown) {
        const error = /** @type {NodeJS.ErrnoException} */ (thrown);
        if (signal && signal.aborted) {
          throw signal.reason;
        }
        if (error instanceof RlnodeError) {
          throw error;
        }
        if (error instanceof DroppedId) {
          continue;
        }
        this.avoid(node, error instanceof Silence);
        const pause = tries % this.nodes.length ? 0 : Math.min(25 * tries / this.nodes.length, 250) * (1 + Math.random());
        const failure = new UnavailableError(`no node could decide; the last, ${node.url}, gave: ${error.message || error.code}`, {cause: error});
        const safe = error.code === "ECONNREFUSED" || !once && (error instanceof Undecided || mayRepeat(failure));
        if (!safe || performance.now() + pause >= deadline) {
          throw failure;
        }
        await sleep(pause);
      }
    }
  }

  /** @private @param {number} now */
  pick(now) {
    return now < this.returnAt ? this.current : this.home;
  }

  /** @private @param {Node} node @param {boolean} silent */
  avoid(node, silent) {
    const now = performance.now();
    if (node === this.pick(now)) { // Otherwise another call has moved on already.
      this.current = this.nodes[(this.nodes.indexOf(node) + 1) % this.nodes.length];
      this.returnAt = now + returnHomeMs;
      if (silent && node === this.home) { // Each return to a node that is still silent would stall calls.
        this.home = this.current;
      }
    }
  }

  /** Closes the idle connections. */
  close() {
    for (const {agent} of this.nodes) {
      Object.values(agent.freeSockets).flat().forEach(socket => socket && socket.destroy());
    }
  }
}

/** @param {string} url @param {string} token @param {Options["tls"]} tls @param {boolean} plaintext @returns {Node} */
function nodeAt(url, token, tls, plaintext) {
  if (!/^https?:\/\/[^@?]+$/i.test(url)) {
    throw new TypeError("a node's address must look like http://host:7421 or https://host:7421");
  }
  const {protocol, hostname, port, pathname} = new URL(url), secure = protocol === "https:";
  if (tls && !secure) {
    throw new TypeError("tls needs https addresses");
  }
  const loopback = hostname === "localhost" || hostname === "[::1]" || isIPv4(hostname) && hostname.startsWith("127.");
  if (token && !(secure || plaintext || loopback)) {
    throw new TypeError(`the token would go to ${url} in the clear: use https, or set plaintext if a mesh or a tunnel encrypts the traffic`);
  }
  const pooling = {keepAlive: true, timeout: maxIdleMs};
  const agent = secure ? new https.Agent({...tls, ...pooling}) : new http.Agent(pooling);
  const headers = {"Content-Type": "application/json", ...token && {Authorization: `Bearer ${token}`}};
  const options = {host: hostname.replace(/^\[|\]$/g, ""), port, agent, headers};
  return {url, send: secure ? https.request : http.request, options, prefix: pathname.replace(/\/$/, ""), agent, heard: 0};
}

/** @param {Json} body */
function encode(body) {
  try {
    return JSON.stringify(body);
  } catch (error) {
    throw new RequestError(/** @type {Error} */ (error).message);
  }
}

/**
 * Sends one request, which is a GET if it has no body. A waiter cannot tell a frozen node from a long
 * queue, so a node that has been silent for patienceMs is probed. Giving up closes the connection,
 * which also takes a waiter out of its queue.
 * @param {Node} node @param {string} path @param {string} body @param {number} answerBy @param {number} patienceMs @param {AbortSignal} [signal]
 * @returns {Promise<{status: number, text: string}>}
 */
function exchange(node, path, body, answerBy, patienceMs, signal) {
  return new Promise((resolve, reject) => {
    const request = node.send({...node.options, method: body ? "POST" : "GET", path: node.prefix + path, signal}, response => {
      let text = "";
      response.setEncoding("utf8").on("error", fail).on("data", piece => {
        if ((text += piece).length > maxAnswerChars) {
          fail(new Error("the answer is too long"));
        }
      }).on("end", () => {
        end();
        node.heard = performance.now();
        resolve({status: response.statusCode || 0, text});
      });
    });
    let over = false, timer = listen();
    request.on("error", fail).end(body);

    function end() {
      over = true;
      clearTimeout(timer);
    }

    /** @param {Error} error */
    function fail(error) {
      if (!over) {
        end();
        request.destroy();
        reject(error);
      }
    }

    /** @returns {NodeJS.Timeout} */
    function listen() {
      const left = answerBy - performance.now();
      // Timers run before I/O, so after a stall of this process the answer may be here and unread.
      return setTimeout(() => setImmediate(() => {
        const now = performance.now();
        if (over || left <= patienceMs) {
          return fail(new Silence("timed out"));
        }
        timer = listen();
        if (now - node.heard >= patienceMs) {
          // The code of a probe's error would pass for the call's, and say that it was never sent.
          exchange(node, "/healthz", "", now + patienceMs, Infinity).catch(error => fail(error.code ? new Error(error.message) : error));
        }
      }), Math.min(left, patienceMs));
    }
  });
}
