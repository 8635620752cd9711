"""Real frameworks on real nodes. e2e/sdk_test.go starts the nodes, installs the package and runs this."""

import asyncio
import http.client
import json
import os
import pathlib
import socket
import threading
import time
import unittest
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor

import flask
import flask_limiter
import jsonschema
import limits
import uvicorn
import werkzeug.serving
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

import rlnode
import rlnode.asgi
import rlnode.limits
import rlnode.wsgi
from rlnode._http import Response
from rlnode._turns import Gathering

NODES = os.environ["SDK_NODES"]
DEAD = os.environ["SDK_DEAD_NODE"]
PATIENT = {"timeout": 30}


def unique():
    return uuid.uuid4().hex


class MiddlewareCases:
    """Each runs under a real server. /slow sends half of its body, and the rest once self.finish is set."""

    def setUp(self):
        self.finish, self.handled = threading.Event(), 0
        self.addCleanup(self.finish.set)

    def open(self, path="/", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=40)
        self.addCleanup(connection.close)
        connection.request("GET", path, headers=headers)
        return connection.getresponse()

    def test_admits_the_limit_and_refuses_the_rest(self):
        self.serve("three", key=self.header)
        for tenant in unique(), unique() + "\xe9" * 2000:
            responses = [self.open(tenant=tenant) for _ in range(4)]
            self.assertEqual([(r.status, r.headers["X-RateLimit-Remaining"]) for r in responses], [(200, "2"), (200, "1"), (200, "0"), (429, "0")])
        self.assertEqual(self.handled, 6)
        self.assertEqual(responses[0].read(), b"hello")
        self.assertAlmostEqual(int(responses[3].headers["Retry-After"]), 3600, delta=100)
        self.assertAlmostEqual(int(responses[3].headers["X-RateLimit-Reset"]), time.time() + 3600, delta=100)
        self.assertEqual(json.load(responses[3])["violated-policies"], ["three"])

    def test_no_spelling_escapes_a_key_form(self):
        self.serve("login", key=self.header)
        name = unique()
        self.assertEqual([self.open(tenant=f"{name}+{'x' * n}@example.com").status for n in (0, 900, 1100)], [200, 429, 400])

    def test_no_spelling_reaches_an_anonymous_bucket(self):
        name, rule = unique(), {"fixed_window": "1/h", "key_form": "email"}
        chosen = ["", "", "Anonymous:127.0.0.1", "\x85 anonymous:127.0.0.1", "\uff41nonymou\u017f\uff1a127.0.0.1"]
        self.serve(lambda _: [{"limit": name, "key": chosen.pop(), "rule": rule}])
        self.assertEqual([self.open().status for _ in range(5)], [200, 429, 429, 200, 429])

    def test_keys_by_address(self):
        name, rule = unique(), "fixed_window: 5/h"
        self.serve(lambda incoming: [{"limit": name, "key": self.header(incoming), "rule": rule}, {"limit": name + "-all", "rule": rule}])
        self.open()
        self.open(tenant="anonymous:127.0.0.1")
        with rlnode.Client(NODES, **PATIENT) as client:
            self.assertEqual(client.peek(name, "anonymous:127.0.0.1", rule=rule).used, 1)
            self.assertEqual(client.peek(name + "-all", rule=rule).used, 2)
            before = client.peek("quota", "127.0.0.1").used
            self.serve("quota")
            self.open(**{"X-Forwarded-For": "203.0.113.7"})
            self.assertEqual(client.peek("quota", "127.0.0.1").used, before + 1)

    def test_sends_no_quota_where_none_binds(self):
        for limit in "shadow", "free", lambda _: []:
            self.serve(limit)
            response = self.open()
            self.assertEqual((response.status, response.headers["X-RateLimit-Limit"]), (200, None))

    def test_fails_closed(self):
        self.serve("three", urls=DEAD, timeout=0.2)
        with self.assertLogs("rlnode"):
            response = self.open()
        self.assertEqual(response.status, 503)
        self.assertNotIn(b"127.0.0.1", response.read())
        self.serve("no-such-limit")
        self.assertEqual((self.open().status, self.handled), (500, 0))

    def test_holds_a_permit_until_the_body_is_sent(self):
        self.serve("one-job", key=self.header)
        tenant = unique()
        slow = self.open("/slow", tenant=tenant)
        self.assertEqual((slow.status, self.open(tenant=tenant).status), (200, 429))
        self.finish.set()
        self.assertEqual(slow.read(), b"hello")
        self.serve("one-job", key=self.header, wait=20)
        self.assertEqual(self.open(tenant=tenant).status, 200)

    def body(self, slow):
        self.handled += 1  # Not in the generator, which may first run after the caller has the headers.
        return self.chunks(slow)

    def chunks(self, slow):
        yield b"hel"
        if slow:
            self.finish.wait()
        yield b"lo"


class WSGI(MiddlewareCases, unittest.TestCase):
    def header(self, environ):
        return environ.get("HTTP_TENANT")

    def serve(self, limit, urls=NODES, timeout=30, **options):
        app = flask.Flask(__name__)
        app.add_url_rule("/", "fast", lambda: flask.Response(self.body(False)))
        app.add_url_rule("/slow", "slow", lambda: flask.Response(self.body(True)))
        app.wsgi_app = rlnode.wsgi.RateLimitMiddleware(app.wsgi_app, self.enterContext(rlnode.Client(urls, timeout=timeout)), limit, **options)
        server = werkzeug.serving.make_server("127.0.0.1", 0, app, threaded=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.addCleanup(server.shutdown)
        self.port = server.port


class ASGI(MiddlewareCases, unittest.TestCase):
    def header(self, scope):
        return dict(scope["headers"]).get(b"tenant", b"").decode("latin-1")

    def serve(self, limit, urls=NODES, timeout=30, **options):
        app = Starlette(routes=[Route(path, lambda request: StreamingResponse(self.body(request.url.path == "/slow"))) for path in ("/", "/slow")])
        app.add_middleware(rlnode.asgi.RateLimitMiddleware, client=rlnode.AsyncClient(urls, timeout=timeout), limit=limit, **options)
        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(uvicorn.Config(app, lifespan="on", proxy_headers=False, log_level="critical"))
        threading.Thread(target=server.run, args=[[listener]], daemon=True).start()
        self.addCleanup(setattr, server, "should_exit", True)
        self.port = listener.getsockname()[1]

    def test_refuses_a_websocket(self):
        sent, key = [], unique()

        async def app(scope, receive, send):
            await send({"type": "websocket.accept"})

        async def send(message):
            sent.append(message["type"])

        async def connect():
            async with rlnode.AsyncClient(NODES, **PATIENT) as client:
                for _ in range(4):
                    await rlnode.asgi.RateLimitMiddleware(app, client, "three", key=lambda _: key)({"type": "websocket"}, None, send)
        asyncio.run(connect())
        self.assertEqual(sent, ["websocket.accept"] * 3 + ["websocket.close"])


def storage_uri(urls):
    return "rlnode://" + urls.replace("http://", "")


class FlaskLimiter(unittest.TestCase):
    def app(self, uri, key, **options):
        app = flask.Flask(__name__)
        limiter = flask_limiter.Limiter(lambda: key, app=app, storage_uri=uri, headers_enabled=True, **options)
        app.route("/")(limiter.limit("3/hour;100 per 2 days")(lambda: "hello"))
        return app.test_client(), limiter

    def test_two_applications_share_a_limit_and_answer_as_in_memory(self):
        def seen(response):
            return response.status_code, response.headers["X-RateLimit-Limit"], response.headers["X-RateLimit-Remaining"]

        for strategy in "fixed-window", "moving-window":
            key = unique() + "/with/slashes" * 100
            apps = [self.app(storage_uri(NODES) + "?timeout=30", key, strategy=strategy) for _ in range(2)]
            memory = self.app("memory://", key, strategy=strategy)
            responses = [apps[i % 2][0].get("/") for i in range(5)]
            self.assertEqual([seen(r) for r in responses], [seen(memory[0].get("/")) for _ in range(5)])
            self.assertEqual([r.status_code for r in responses], [200, 200, 200, 429, 429])
            self.assertAlmostEqual(int(responses[4].headers["Retry-After"]), 3600, delta=100)

    def test_an_outage_is_an_error_unless_a_fallback_is_asked_for(self):
        uri = storage_uri(DEAD) + "?timeout=0.1"
        web, limiter = self.app(uri, "k")
        with self.assertLogs(web.application.logger):
            self.assertEqual(web.get("/").status_code, 500)
        self.assertFalse(limiter.storage.check())
        web, limiter = self.app(uri, "k", in_memory_fallback_enabled=True)
        self.assertEqual([web.get("/").status_code for _ in range(4)], [200, 200, 200, 429])

    def test_the_calls_that_slowapi_makes(self):
        storage = limits.storage.storage_from_string(storage_uri(NODES), **PATIENT)
        self.assertTrue(storage.check())
        for strategy in limits.strategies.FixedWindowRateLimiter(storage), limits.strategies.MovingWindowRateLimiter(storage):
            item, key = limits.parse("10/month"), unique()
            self.assertEqual([strategy.hit(item, key, cost=cost) for cost in (0, 11, 6, 5)], [True, False, True, False])
            self.assertEqual(strategy.get_window_stats(item, key)[1], 4)
            self.assertEqual([strategy.test(item, key), strategy.hit(item, key, cost=4), strategy.test(item, key)], [True, True, False])
            strategy.clear(item, key)
            self.assertEqual(strategy.get_window_stats(item, key)[1], 10)
            self.assertFalse(strategy.hit(limits.parse("0/second"), key))

    def test_tls_and_a_token_in_the_url(self):
        secure = json.loads(os.environ["SDK_SECURE"])
        uri = f"rlnodes://:{secure['token']}@{secure['urls'][0].removeprefix('https://')}?ca_file={secure['ca']}&timeout=30"
        self.assertTrue(limits.storage.storage_from_string(uri).check())
        with self.assertRaises(limits.errors.ConfigurationError):
            limits.storage.storage_from_string(uri + "&typo=1")


class OpenAPI(unittest.TestCase):
    def test_the_document_fits_the_specification(self):
        specification = json.loads(pathlib.Path("/usr/share/openapi-specification/schemas/v3.0/schema.json").read_text())
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(NODES.split(",")[0] + "/openapi.json") as response:
            jsonschema.validate(json.load(response), specification)


class Language(unittest.TestCase):
    """What only Python can get wrong. The cases that all clients share are in e2e/sdk_cases_test.go."""

    def test_address_keys(self):
        for address, key in json.loads((pathlib.Path(__file__).parents[2] / "addresses.json").read_text()).items():
            self.assertEqual(rlnode.wsgi.address_key(address), key)

    def test_bad_settings(self):
        for urls, options in [([], {}), ("a:7421", {}), ("http://u:p@a", {}), (DEAD, {"token": "a\r\nb: c"}), (DEAD, {"timeout": 0}),
                              (DEAD, {"ca_file": "ca.pem"})]:
            with self.assertRaises(ValueError):
                rlnode.Client(urls, **options)

    def test_a_token_stays_on_this_machine_unless_it_is_encrypted(self):  # A client connects to nothing before its first call.
        for host in "a:7421", "127.0.0.1.example", "192.0.2.1":
            with self.assertRaisesRegex(ValueError, "in the clear"):
                rlnode.Client(["http://localhost", "http://" + host], token="t")
            for query in "", "?plaintext=false", "?plaintext=no":
                with self.assertRaisesRegex(limits.errors.ConfigurationError, "plaintext"):
                    limits.storage.storage_from_string(f"rlnode://:t@{host}{query}")
            limits.storage.storage_from_string(f"rlnode://:t@{host}?plaintext=true")
        rlnode.Client("http://LocalHost:1, http://127.0.0.2, http://[::1]:1, https://a", token="t")

    def test_bad_times(self):
        for seconds in -1, float("inf"), float("nan"):
            with self.assertRaises(rlnode.RequestError):
                rlnode.Client(DEAD).wait("quota", timeout=seconds)

    def test_a_response_whose_end_is_in_doubt_is_an_error(self):
        for raw in (b"HTTP/1.1 103 Early Hints\r\nContent-Length: 0\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n",
                    b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n{}"):
            with self.assertRaises(ConnectionError):
                Response().feed(raw)

    def test_a_response_may_be_cut_anywhere(self):
        for raw in (b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nab\r\n\r\nc",
                    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6;x=y\r\nab\r\n\r\n\r\n1\r\nc\r\n0\r\nTrailer: 1\r\n\r\n"):
            for size in range(1, len(raw) + 1):
                response = Response()
                whole = [response.feed(raw[at:at + size]) for at in range(0, len(raw), size)]
                self.assertEqual((whole.index(True), response.status, response.body), (len(whole) - 1, 200, b"ab\r\n\r\nc"))

    def test_a_forked_child_shares_no_connection_and_no_id(self):
        key = unique()
        with rlnode.Client(NODES, **PATIENT) as client:
            client.check("quota", key)
            child = os.fork()
            own, right = "three" if child else "free", False
            try:
                right = all(client.check("quota", key).limit == "quota" and client.peek(own).limit == own for _ in range(100))
            finally:
                if child == 0:
                    os._exit(0 if right else 1)
            self.assertEqual((right, os.waitpid(child, 0)[1], client.peek("quota", key).used), (True, 0, 201))

    def test_threads_gather_behind_the_senders_and_survive_their_interruption(self):
        gathering, sizes, go = Gathering(), [], threading.Event()

        def send(checks):
            sizes.append(len(checks))
            go.wait()
            raise GeneratorExit  # This stands for anything that is no Exception.
        with ThreadPoolExecutor(10) as pool:
            outcomes, deadline = [pool.submit(gathering.decide, {}, send) for _ in range(10)], time.monotonic() + 30
            while len(gathering.waiting) + sum(sizes) < 10 and time.monotonic() < deadline:
                time.sleep(0.001)
            go.set()
        errors = [type(outcome.exception()) for outcome in outcomes]
        self.assertEqual((sum(sizes), gathering.senders, gathering.waiting), (10, 0, {}))
        self.assertLessEqual(len(sizes), 4)
        self.assertEqual((errors.count(GeneratorExit), errors.count(rlnode.Unavailable)), (len(sizes), 10 - len(sizes)))

    def test_an_async_client_outlives_a_loop_and_a_cancelled_or_unencodable_check(self):
        client, key = rlnode.AsyncClient(NODES, **PATIENT), unique()

        async def checks():
            tasks = [asyncio.create_task(client.check("quota", k)) for k in (key, key, uuid.uuid4(), key)]
            await asyncio.sleep(0)
            tasks[0].cancel()
            return [type(outcome) for outcome in await asyncio.gather(*tasks, return_exceptions=True)]
        for _ in range(2):
            self.assertEqual(asyncio.run(checks()), [asyncio.CancelledError, rlnode.Decision, rlnode.RequestError, rlnode.Decision])
        self.assertEqual(asyncio.run(client.peek("quota", key)).used, 4)

    def test_work_does_not_begin_on_a_permit_that_expired_unread(self):
        rule = {"concurrency": 1, "hold": "300ms"}

        class Slow(rlnode.Client):
            def wait(self, *args, **options):
                return (super().wait(*args, **options), time.sleep(0.5))[0]

        class SlowAsync(rlnode.AsyncClient):
            async def wait(self, *args, **options):
                return (await super().wait(*args, **options), await asyncio.sleep(0.5))[0]

        async def story():
            async with SlowAsync(NODES, **PATIENT) as client, client.permit(unique(), rule=rule):
                self.fail("the work began")
        with self.assertRaises(rlnode.PermitLost), Slow(NODES, **PATIENT) as client, client.permit(unique(), rule=rule):
            self.fail("the work began")
        with self.assertRaises(rlnode.PermitLost):
            asyncio.run(story())

    def test_a_task_that_is_cancelled_before_it_reads_its_permit_frees_it(self):
        async def story():
            key, granted, go = unique(), asyncio.Event(), asyncio.Event()

            class Slow(rlnode.AsyncClient):
                async def wait(self, *args, **options):
                    return (await super().wait(*args, **options), granted.set(), await go.wait())[0]
            async with Slow(NODES, **PATIENT) as client:
                task = asyncio.create_task(client.permit("one-job", key).__aenter__())
                await granted.wait()
                task.cancel()
                await asyncio.wait([task])
                go.set()
                await client.close()
                self.assertTrue(await client.check("one-job", key))
        asyncio.run(story())

    def test_a_check_does_not_end_with_an_older_one_of_its_batch(self):
        async def story():
            client = rlnode.AsyncClient(DEAD, timeout=2)

            async def time_to_fail():
                start = time.monotonic()
                with self.assertRaises(rlnode.Unavailable):
                    await client.check("quota")
                return time.monotonic() - start
            older = asyncio.create_task(time_to_fail())
            asyncio.get_running_loop().call_soon(time.sleep, 1.5)
            self.assertGreater(min(await asyncio.gather(older, time_to_fail())), 1)
        asyncio.run(story())

    def test_a_cancelled_task_leaves_its_queue_and_frees_its_permit(self):
        async def story():
            async with rlnode.AsyncClient(NODES, **PATIENT) as client:
                key, inside = unique(), asyncio.Event()

                async def job():
                    async with client.permit("one-job", key, wait=60):
                        inside.set()
                        await asyncio.Future()
                holder = asyncio.create_task(job())
                await inside.wait()
                with self.assertRaises(TimeoutError):
                    await asyncio.wait_for(job(), 0.2)
                await asyncio.sleep(0.2)
                holder.cancel()
                with self.assertRaises(TimeoutError):  # The block's own time-out is no lost permit.
                    async with client.permit("one-job", key, wait=20):
                        raise TimeoutError
                self.assertTrue(await client.check("one-job", key))
        asyncio.run(story())
