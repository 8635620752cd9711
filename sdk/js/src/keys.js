import {createHash} from "node:crypto";
import {isIPv4, isIPv6} from "node:net";

const maxKeyBytes = 1024;

/** Starts the key of a visitor who lacks their own. */
export const anonymous = "anonymous:";

/**
 * Returns the shortest spelling of an IPv6 address, with no dots.
 * @param {string} address
 */
const canonical = address => new URL(`http://[${address}]`).hostname.slice(1, -1);

/**
 * Returns the key that a node's key_form address gives: the IPv4 client that address stands for, or else its IPv6 /64.
 * @param {string | undefined} address
 */
export function addressKey(address = "") {
  address = address.replace(/^::ffff:(?=\d+\.)|%.*/g, "");
  if (!isIPv6(address)) {
    return isIPv4(address) ? address : "unknown";
  }
  const [head, tail] = (canonical(address) + "::").split("::").map(half => half ? half.split(":") : []);
  const groups = [...head, ...Array(8 - head.length - tail.length).fill("0"), ...tail], full = groups.join(":");
  const ipv4At = (/** @type {number} */ at, mask = 0) => groups.slice(at, at + 2).map(g => parseInt(g, 16) ^ mask).flatMap(n => [n >> 8, n & 255]).join(".");
  if (["0:0:0:0:0:ffff:", "64:ff9b:0:0:0:0:", "0:0:0:0:ffff:0:"].some(prefix => full.startsWith(prefix))) { // mapped, NAT64 and SIIT
    return ipv4At(6);
  }
  if (full.startsWith("2002:")) { // 6to4
    return ipv4At(1);
  }
  if (full.startsWith("2001:0:")) { // Teredo
    return ipv4At(6, 0xffff);
  }
  return full.startsWith("64:ff9b:1:") ? canonical(full) + "/128" : canonical(groups.slice(0, 4).join(":") + "::") + "/64";
}

/**
 * Returns key, or its hash if it is too long or not Unicode. The length tells a limit with a key_form that it has not seen the spelling.
 * @param {string} key
 */
export function fitKey(key) {
  const broken = /\p{Surrogate}/u.test(key);
  if (!broken && Buffer.byteLength(key) <= maxKeyBytes) {
    return key;
  }
  return createHash("sha256").update(key, broken ? "utf16le" : "utf8").digest("hex").padEnd(maxKeyBytes, "#");
}

/**
 * Returns the key for one that a visitor chose. It must not pass for someone's address, however a key_form spells it.
 * @param {string} key
 */
export function chosenKey(key) {
  const trimmed = key.replace(/^\p{White_Space}+/u, "").trimEnd();
  return fitKey(trimmed.slice(0, 2 * anonymous.length).normalize("NFKD").toLowerCase().startsWith(anonymous) ? anonymous + trimmed : key);
}
