/**
 * Returns the key that a node's key_form address gives: the IPv4 client that address stands for, or else its IPv6 /64.
 * @param {string | undefined} address
 */
export function addressKey(address?: string | undefined): string;
/**
 * Returns key, or its hash if it is too long or not Unicode. The length tells a limit with a key_form that it has not seen the spelling.
 * @param {string} key
 */
export function fitKey(key: string): string;
/**
 * Returns the key for one that a visitor chose. It must not pass for someone's address, however a key_form spells it.
 * @param {string} key
 */
export function chosenKey(key: string): string;
/** Starts the key of a visitor who lacks their own. */
export const anonymous: "anonymous:";
