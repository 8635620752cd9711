/** A permit that is renewed after a third of its life, and given up with a tenth left. A decision that has none needs neither. */
export class Permit {
    /**
     * @param {import("./cluster.js").Cluster} cluster @param {import("./api.js").Json} body @param {import("./api.js").Decision} decision
     * @param {number} asked When the permit was asked for, which its life counts from.
     */
    constructor(cluster: import("./cluster.js").Cluster, body: import("./api.js").Json, decision: import("./api.js").Decision, asked: number);
    decision: import("./api.js").Decision;
    /** @private */
    private cluster;
    /** @private */
    private body;
    /** @private */
    private losing;
    /** @private */
    private renewing;
    /** @private */
    private safeUntil;
    /** @private @type {Promise<void> | undefined} */
    private released;
    /** Aborts with a PermitLostError shortly before the permit could go to anyone else. */
    get signal(): AbortSignal;
    /** Stops renewing, so that the permit expires unless it is released first. */
    stopRenewing(): void;
    /** Frees the permit. It never fails, because a permit that could not be released expires. */
    release(): Promise<void>;
    /** @private @param {unknown} [cause] */
    private lose;
    /** @private @param {number} since */
    private keep;
}
