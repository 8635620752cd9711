/// <reference types="node" resolution-mode="require"/>
/// <reference types="node" resolution-mode="require"/>
export class Cluster {
    /** @param {string | string[]} urls @param {Options} options */
    constructor(urls: string | string[], { token, tls, plaintext, timeoutMs, attemptTimeoutMs, ...unknown }: Options);
    nodes: Node[];
    timeoutMs: number;
    attemptTimeoutMs: number;
    home: Node;
    current: Node;
    returnAt: number;
    /**
     * Makes one call through all its tries. read turns a node's answer into the result.
     * @template T
     * @param {string} name @param {Json} body @param {(answer: Json) => T} read @param {Terms} terms
     * @returns {Promise<T>}
     */
    call<T>(name: string, body: Json, read: (answer: Json) => T, { waitMs, deadline, patienceMs, signal, once, mayRepeat }?: Terms): Promise<T>;
    /** @private @param {number} now */
    private pick;
    /** @private @param {Node} node @param {boolean} silent */
    private avoid;
    /** Closes the idle connections. */
    close(): void;
}
export type Json = import("./api.js").Json;
export type Options = {
    token?: string | undefined;
    /**
     * For https: ca in the place of the system's authorities, and cert and key for a client certificate.
     */
    tls?: import("tls").ConnectionOptions | undefined;
    /**
     * Lets a token leave this machine over http.
     */
    plaintext?: boolean | undefined;
    /**
     * Bounds a call with all its tries, on top of any wait. The default is 5,000.
     */
    timeoutMs?: number | undefined;
    /**
     * How long one node may be silent. It should be over the nodes' --failover-wait. The default is 2,000.
     */
    attemptTimeoutMs?: number | undefined;
};
/**
 * Times are on the clock of performance.now. mayRepeat says whether to go on after a try of unknown fate.
 * With once, no try follows one that a node may have read.
 */
export type Terms = {
    waitMs?: number | undefined;
    deadline?: number | undefined;
    patienceMs?: number | undefined;
    signal?: AbortSignal | undefined;
    once?: boolean | undefined;
    mayRepeat?: ((failure: Error) => boolean) | undefined;
};
export type Node = {
    url: string;
    send: typeof http.request;
    options: http.RequestOptions;
    prefix: string;
    agent: http.Agent;
    heard: number;
};
import http from "node:http";
