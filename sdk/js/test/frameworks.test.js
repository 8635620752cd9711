// Real Express on real nodes. e2e/sdk_test.go starts the nodes, installs the packed archive and runs this beside it.

import assert from "node:assert/strict";
import {randomUUID} from "node:crypto";
import {once} from "node:events";
import {readFileSync} from "node:fs";
import {createRequire} from "node:module";
import {test} from "node:test";
import {setTimeout as sleep} from "node:timers/promises";
import {Client, PermitLostError, RequestError, UnavailableError} from "rlnode";
import {RateLimitStore, addressKey, rateLimit} from "rlnode/express";

const express = createRequire(process.cwd() + "/")("express"); // Only require heeds NODE_PATH.
const client = new Client(process.env.SDK_NODES, {timeoutMs: 30000});
const dead = new Client(process.env.SDK_DEAD_NODE, {timeoutMs: 200});
const tenant = req => req.get("tenant");

async function serve(t, middleware, handler = (req, res) => res.send("hello")) {
  const server = express().set("env", "test").use(middleware).get("/", handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return (headers, signal) => fetch(`http://127.0.0.1:${server.address().port}/`, {headers, signal});
}

test("admits the limit and refuses the rest", async t => {
  const get = await serve(t, rateLimit(client, "three", {key: tenant}));
  for (const name of [randomUUID(), randomUUID() + "é".repeat(2000)]) {
    const all = [await get({tenant: name}), await get({tenant: name}), await get({tenant: name}), await get({tenant: name})];
    assert.deepEqual(all.map(r => [r.status, r.headers.get("X-RateLimit-Remaining")]), [[200, "2"], [200, "1"], [200, "0"], [429, "0"]]);
    assert.equal(await all[0].text(), "hello");
    assert.ok(Math.abs(all[3].headers.get("Retry-After") - 3600) < 100);
    assert.deepEqual((await all[3].json())["violated-policies"], ["three"]);
  }
});

test("lets no spelling escape a key form", async t => {
  const get = await serve(t, rateLimit(client, "login", {key: tenant})), name = randomUUID();
  for (const [length, status] of [[0, 200], [900, 429], [1100, 400]]) {
    assert.equal((await get({tenant: `${name}+${"x".repeat(length)}@example.com`})).status, status);
  }
});

test("lets no spelling reach an anonymous bucket", async t => {
  const limit = randomUUID(), rule = {fixed_window: "1/h", key_form: "email"};
  const chosen = ["", "", "\u{1D41A}nonymous:127.0.0.1", "Anonymous:127.0.0.1", "\x85 anonymous:127.0.0.1", "\uff41nonymou\u017f\uff1a127.0.0.1"];
  const get = await serve(t, rateLimit(client, () => [{limit, key: chosen.pop(), rule}]));
  for (const status of [200, 429, 429, 429, 200, 429]) {
    assert.equal((await get()).status, status);
  }
});

test("keys by address", async t => {
  const limit = randomUUID(), rule = "fixed_window: 5/h";
  const get = await serve(t, rateLimit(client, async req => [{limit, key: tenant(req), rule}, {limit: limit + "-all", rule}]));
  await get();
  await get({tenant: "anonymous:127.0.0.1"});
  assert.equal((await client.peek(limit, "anonymous:127.0.0.1", {rule})).used, 1);
  assert.equal((await client.peek(limit + "-all", "", {rule})).used, 2);

  const behindProxy = express().set("trust proxy", "loopback").use(rateLimit(client, "quota"));
  await (await serve(t, behindProxy))({"X-Forwarded-For": "198.51.100.1, 2001:db8:7::9"});
  assert.equal((await client.peek("quota", "2001:db8:7::/64")).used, 1);
  for (const [address, key] of Object.entries(JSON.parse(readFileSync(process.env.SDK_ADDRESSES, "utf8")))) {
    assert.equal(addressKey(address), key, address);
  }
});

test("sends no quota where none binds", async t => {
  for (const limit of ["shadow", "free", () => []]) {
    const response = await (await serve(t, rateLimit(client, limit)))();
    assert.deepEqual([response.status, response.headers.get("X-RateLimit-Limit")], [200, null]);
  }
});

test("fails closed", async t => {
  const causes = [], response = await (await serve(t, rateLimit(dead, "three", {onUnavailable: error => causes.push(error.name)})))();
  assert.deepEqual([response.status, causes], [503, ["UnavailableError"]]);
  assert.doesNotMatch(await response.text(), /127\.0\.0\.1/);
  assert.equal((await (await serve(t, rateLimit(client, "no-such-limit")))()).status, 500);
  for (const thrown of [undefined, "route"]) {
    assert.equal((await (await serve(t, rateLimit(client, "free", {key: () => Promise.reject(thrown)})))()).status, 500);
  }
});

test("holds a permit until the handler ends, though its visitor hangs up", async t => {
  const headers = {tenant: randomUUID()}, hangUp = new AbortController();
  let slow;
  const get = await serve(t, rateLimit(client, "one-job", {key: tenant}), (req, res) => (slow = res).write("hel"));
  assert.equal((await get(headers, hangUp.signal)).status, 200);
  hangUp.abort();
  await once(slow, "close");
  await sleep(100);
  assert.equal((await get(headers)).status, 429);
  const queued = (await serve(t, rateLimit(client, "one-job", {key: tenant, waitMs: 20000})))(headers);
  slow.end("lo");
  assert.equal((await queued).status, 200);
});

test("the store counts as express-rate-limit expects", async () => {
  const name = randomUUID(), [a, b] = [new RateLimitStore(client, name), new RateLimitStore(client, name)];
  [a, b].forEach(store => store.init({windowMs: 3600000, limit: () => 5}));
  assert.equal(await a.get("k"), undefined);
  const hits = await Promise.all(Array.from({length: 40}, (_, i) => [a, b][i % 2].increment("k")));
  assert.deepEqual(hits.map(hit => hit.totalHits).sort((x, y) => x - y), Array.from({length: 40}, (_, i) => i + 1));
  assert.ok(Math.abs(hits[0].resetTime.getTime() - Date.now() - 3600000) < 100000);
  await b.decrement("k");
  assert.equal((await a.get("k")).totalHits, 39);
  await a.resetKey("k");
  assert.equal((await b.increment("k")).totalHits, 1);

  const down = new RateLimitStore(dead, name);
  down.init({windowMs: 1000});
  await assert.rejects(down.increment("k"), UnavailableError);
  await down.decrement("k");
});

test("a token stays on this machine unless it is encrypted", () => { // A client connects to nothing before its first call.
  for (const url of ["http://a:7421", "http://127.0.0.1.example", "http://192.0.2.1"]) {
    assert.throws(() => new Client(["http://localhost", url], {token: "t"}), /in the clear/);
    assert.throws(() => new Client(url, {token: "t", plaintext: "false"}), /in the clear/);
    assert.ok(new Client(url, {token: "t", plaintext: true}));
  }
  assert.ok(new Client("http://LocalHost:1, http://127.0.0.2, http://[::1]:1, https://a", {token: "t"}));
});

test("bad settings and costs are errors", async () => {
  for (const [urls, options] of [[[]], ["a:7421"], ["http://u:p@a"], ["http://a", {token: "a\r\nb: c"}], ["http://a", {timeout: 5}], ["http://a", {tls: {}}]]) {
    assert.throws(() => new Client(urls, options), TypeError);
  }
  const key = randomUUID();
  const outcomes = await Promise.allSettled([client.check("quota", key, {cost: NaN}), client.check("quota", 1n), client.check("quota", key)]);
  assert.deepEqual(outcomes.map(({reason, value}) => reason ? reason.constructor : value.remaining), [RequestError, RequestError, 999999]);
  const {reservation} = await client.reserve("quota", key, {cost: 5});
  await assert.rejects(client.settle(reservation, {quota: NaN}), RequestError);
  await assert.rejects(client.wait("quota", key, {}), RequestError);
});

test("an aborted waiter leaves its queue", async () => {
  const key = randomUUID(), permit = await client.acquire("one-job", key);
  await assert.rejects(client.acquire("one-job", key, {waitMs: 60000, signal: AbortSignal.timeout(200)}), {name: "TimeoutError"});
  await sleep(200);
  await permit.release();
  assert.equal(await client.withPermit("one-job", key, {waitMs: 20000}, () => "done"), "done");
});

test("work that blocks the event loop past its permit is told so", async () => {
  const block = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300);
  await assert.rejects(client.withPermit(randomUUID(), "", {rule: {concurrency: 1, hold: "300ms"}}, block), PermitLostError);
});

test("work does not begin on a permit that expired unread", async () => {
  class Slow extends Client {
    wait(...args) {
      return super.wait(...args).then(decision => sleep(500, decision));
    }
  }
  await assert.rejects(new Slow(process.env.SDK_NODES, {timeoutMs: 30000}).acquire(randomUUID(), "", {rule: {concurrency: 1, hold: "300ms"}}), PermitLostError);
});

test("a check does not end with an older one of its batch", async () => {
  const patient = new Client(process.env.SDK_DEAD_NODE, {timeoutMs: 2000}), older = patient.check("quota");
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1500);
  const start = performance.now(), newer = patient.check("quota");
  await Promise.all([older, newer].map(check => assert.rejects(check, UnavailableError)));
  assert.ok(performance.now() - start > 1000);
});
