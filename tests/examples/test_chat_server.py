"""The example under uvicorn, between a real client and a model's server, all on loopback sockets."""

import asyncio
import contextlib
import json
import runpy
import socket
import sqlite3
import threading
from dataclasses import dataclass

import httpx
import pytest
import uvicorn
from playwright.async_api import expect

from tests.support.browser import chromium
from tests.support.programs import ROOT
from tests.support.server import DROP, HANG, Server, chat_stream, error

EXAMPLE = ROOT / "examples" / "chat_server.py"
LOOK_UP = chat_stream(["Let me look."], calls=[("c1", "find_order", '{"number": 1042}')])
REFUND = chat_stream(calls=[("c2", "refund", '{"number": 1042}')])
KEYS = {"acme": "key-of-acme", "globex": "key-of-globex"}
ACME, GLOBEX = ({"authorization": f"Bearer {key}"} for key in KEYS.values())


@dataclass
class Site:
    client: httpx.AsyncClient
    model: Server

    async def send(self, text, tenant=ACME):
        return await self.client.post("/conversations/c", json={"text": text}, headers=tenant)

    async def answer(self, id, approved, tenant=ACME):
        return await self.client.post(
            f"/conversations/c/approvals/{id}", json={"approved": approved}, headers=tenant
        )

    def stream(self, text):
        return self.client.stream("POST", "/conversations/c", json={"text": text}, headers=ACME)

    async def history(self, tenant=ACME):
        response = await self.client.get("/conversations/c", headers=tenant)
        return [message["text"] for message in response.raise_for_status().json()]

    def last_prompt(self):
        return [message["content"] for message in self.model.requests[-1].json["messages"][1:]]


def lines(response):
    return [json.loads(line) for line in response.raise_for_status().iter_lines()]


@pytest.fixture
def serve(monkeypatch, tmp_path, caplog):
    @contextlib.asynccontextmanager
    async def serve(replies, tokens=100_000, port=0):
        with Server(replies) as model, socket.create_server(("127.0.0.1", port)) as listener:
            settings = {"CHAT_KEYS": json.dumps(KEYS), "CHAT_DATABASE": tmp_path / "chat.db"}
            settings |= {"CHAT_TOKENS": tokens, "CHAT_MODEL": "openai:m"}
            for name, value in (settings | {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "test"}).items():
                monkeypatch.setenv(name, str(value))
            app = runpy.run_path(str(EXAMPLE))["app"]
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", lifespan="on"))
            thread = threading.Thread(target=lambda: asyncio.run(server.serve([listener])), daemon=True)
            thread.start()
            try:
                await model.until(lambda: server.started or not thread.is_alive(), 30)
                assert server.started
                url = f"http://127.0.0.1:{listener.getsockname()[1]}"
                async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=20) as client:
                    yield Site(client, model)
            finally:
                server.should_exit = True
                await asyncio.to_thread(thread.join, 20)
        assert not thread.is_alive(), "a request is still being handled"
        assert [r.exc_text or r.message for r in caplog.records if r.levelname == "ERROR"] == []

    return serve


async def test_pieces_arrive_as_the_model_writes_them_and_the_turn_outlasts_a_restart(serve):
    gate = threading.Event()
    async with serve([chat_stream(["Hello ", gate, "Zoë\n"])]) as site, site.stream("Hi") as response:
        arriving = response.aiter_lines()
        assert json.loads(await anext(arriving)) == {"text": "Hello "}
        gate.set()
        assert [json.loads(line) async for line in arriving] == [{"text": "Zoë\n"}, {"done": True}]
    async with serve(["Yes."]) as site:
        await site.send("{{ 1 + 1 }}?")
        assert site.last_prompt() == ["Hi", "Hello Zoë\n", "{{ 1 + 1 }}?"]
        assert await site.history() == ["Hi", "Hello Zoë\n", "{{ 1 + 1 }}?", "Yes."]


async def test_tenants_do_not_share_a_conversation_of_one_name(serve):
    async with serve("Noted.") as site:
        await site.send("Acme's plan")
        assert await site.history(GLOBEX) == []
        await site.send("Globex's plan", GLOBEX)
        assert site.last_prompt() == ["Globex's plan"]
        assert (await site.client.delete("/conversations/c", headers=GLOBEX)).status_code == 204
        assert (await site.history(), await site.history(GLOBEX)) == (["Acme's plan", "Noted."], [])


async def test_only_a_key_names_a_tenant(serve):
    async with serve([]) as site:
        for method in ("POST", "GET", "DELETE"):
            for key in (None, b"Bearer", b"Bearer acme", "Bearer clé".encode()):
                headers = {"authorization": key} if key else {}
                response = await site.client.request(
                    method, "/conversations/c?tenant=acme", json={"text": "Hi"}, headers=headers
                )
                assert response.status_code == 401


async def test_a_message_that_is_empty_too_long_or_not_text_is_refused(serve):
    async with serve([]) as site:
        for text in ("", None, "x" * 10_001, "\ud800"):
            headers, body = ACME | {"content-type": "application/json"}, json.dumps({"text": text})
            response = await site.client.post("/conversations/c", content=body, headers=headers)
            assert (response.status_code, "10,000 characters" in response.text) == (422, True)


@pytest.mark.parametrize("midway", [True, False], ids=["midway", "before the first piece"])
async def test_a_client_that_leaves_frees_the_connection_and_the_reservation_and_stores_no_turn(
    serve, midway
):
    # A request reserves over 1,000 tokens, so the second would wait for one that was left behind.
    async with serve([chat_stream(["Once ", HANG]) if midway else HANG, "Again."], tokens=1500) as site:
        if midway:
            async with site.stream("A story") as response:
                assert b"Once" in await anext(response.aiter_raw())
        else:
            sending = asyncio.create_task(site.send("A story"))
            await site.model.until(lambda: site.model.requests)
            sending.cancel()
        await site.model.until(lambda: site.model.connections == 0)
        assert lines(await site.send("Hi")) == [{"text": "Again."}, {"done": True}]
        assert site.model.requests[-1].json["max_tokens"] == 1000
        assert await site.history() == ["Hi", "Again."]


async def test_a_tenant_whose_allowance_is_used_up_gets_429_and_the_others_go_on(serve):
    async with serve([chat_stream(["Long."], usage=(995, 1000)), "Hello."], tokens=2000) as site:
        await site.send("Hi")
        refused = await site.send("More")
        assert (refused.status_code, refused.json()) == (429, {"detail": "Your allowance is used up."})
        assert (len(site.model.requests), await site.history()) == (1, ["Hi", "Long."])
        assert lines(await site.send("Hi", GLOBEX))[-1] == {"done": True}


@pytest.mark.parametrize(
    ("reply", "status"),
    [(error(401, "Account 77 is closed."), 502), (chat_stream(finish="content_filter"), 422)],
    ids=["provider", "refusal"],
)
async def test_a_failure_before_the_first_piece_has_a_status_and_hides_the_vendors_words(
    serve, reply, status
):
    async with serve([reply]) as site:
        response = await site.send("Hi")
        assert (response.status_code, "77" in response.text, await site.history()) == (status, False, [])


async def test_a_reply_that_breaks_off_is_retracted_and_asked_for_again(serve):
    async with serve([chat_stream(["Once ", DROP]), "Twice."]) as site:
        sent = lines(await site.send("A story"))
        assert sent == [{"text": "Once "}, {"retracted": True}, {"text": "Twice."}, {"done": True}]
        assert await site.history() == ["A story", "Twice."]


async def test_a_reply_that_fails_midway_says_so_and_is_not_stored(serve):
    async with serve([chat_stream(["Once "], finish="length")]) as site:
        first, last = lines(await site.send("A story"))
        assert (first, list(last), await site.history()) == ({"text": "Once "}, ["detail"], [])


async def test_the_page_forbids_the_browser_to_make_markup_from_text(serve):
    async with serve([]) as site:
        page = await site.client.get("/")
    assert page.headers["content-type"].startswith("text/html")
    assert "require-trusted-types-for 'script'" in page.text


def test_the_docstring_installs_what_the_default_model_needs():
    assert 'pip install ".[local]" fastapi uvicorn' in runpy.run_path(str(EXAMPLE))["__doc__"]


def refunds(folder):
    with contextlib.closing(sqlite3.connect(folder / "chat.db")) as database:
        return database.execute("SELECT tenant, number FROM refunds").fetchall()


async def test_a_refund_waits_for_its_own_tenant_and_is_paid_once_though_the_reply_fails(serve, tmp_path):
    async with serve([LOOK_UP, REFUND]) as site:
        response = await site.send("Refund 1042.")
        id = lines(response)[-1]["approval"]["id"]
        assert [each.get("outcome") for each in lines(response)] == [None, "running", "ok", None]
        assert "support agent" not in response.text
    async with serve([error(400), "Refunded."]) as site:
        refused = [await site.send("Hi"), await site.answer(id, True, GLOBEX), await site.answer(id, "yes")]
        assert ([each.status_code for each in refused], refunds(tmp_path)) == ([409, 409, 422], [])
        assert "detail" in lines(await site.answer(id, True))[-1]
        assert (await site.answer(id, False)).status_code == 409
        first, second = await asyncio.gather(site.answer(id, True), site.answer(id, True))
        assert sorted([first.status_code, second.status_code]) == [200, 409]
        assert (site.last_prompt()[-1], refunds(tmp_path)) == (
            "Refunded $80 for order 1042.",
            [("acme", 1042)],
        )
        assert (await site.answer(id, True)).status_code == 409


async def test_a_refund_that_is_refused_or_deleted_is_not_paid(serve, tmp_path):
    async with serve([REFUND, "Sorry.", REFUND]) as site:
        id = lines(await site.send("Refund 1042."))[-1]["approval"]["id"]
        assert lines(await site.answer(id, False))[0]["outcome"] == "refused"
        id = lines(await site.send("Please."))[-1]["approval"]["id"]
        await site.client.delete("/conversations/c", headers=ACME)
        assert ((await site.answer(id, True)).status_code, refunds(tmp_path)) == (409, [])


async def test_each_cause_of_a_failure_has_its_own_words_and_is_logged(serve, caplog):
    causes = [error(401, "Account 77"), error(404), error(400), error(400, code="context_length_exceeded")]
    async with serve(causes) as site:
        assert len({(await site.send("Hi")).json()["detail"] for _ in causes}) == len(causes)
    logged = [each.getMessage() for each in caplog.records if each.name == "chat_server"]
    assert len(logged) == len(causes) and "Account 77" in logged[0]


@pytest.fixture
async def page():
    async with chromium() as browser:
        page, problems = await browser.new_page(viewport={"width": 800, "height": 600}), []
        page.on("pageerror", lambda problem: problems.append(problem))
        expect.set_options(timeout=20_000)
        yield page
        assert not problems


async def open_page(page, site):
    await page.goto(str(site.client.base_url))
    await page.fill("#key", KEYS["acme"])
    await page.fill("#conversation", "c")
    await page.click("#open")


async def type_in(page, text):
    await page.fill("#text", text)
    await page.click("#send")


async def test_the_page_shows_tools_and_keeps_an_approval_across_a_restart_and_a_reload(
    serve, page, tmp_path
):
    async with serve([LOOK_UP, REFUND]) as site:
        await open_page(page, site)
        await type_in(page, "Refund <b>1042</b>.")
        await expect(page.locator(".tool")).to_have_text("Look up order 1042: done")
        await expect(page.locator(".approval")).to_contain_text("Refund order 1042")
        await expect(page.locator("#text")).to_be_disabled()
    await page.get_by_role("button", name="Approve").click()
    await expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")
    async with serve(["It is refunded."], port=site.client.base_url.port):
        await page.reload()
        await page.get_by_role("button", name="Approve").click()
        await expect(page.locator("#send")).to_be_enabled()
        await expect(page.locator(".tool").last).to_have_text("Refund order 1042: done")
        await page.reload()
        await expect(page.locator("#log > *")).to_have_text(
            [
                "Refund <b>1042</b>.",
                "Let me look.",
                "Look up order 1042: done",
                "Refund order 1042: done",
                "It is refunded.",
            ]
        )
    assert refunds(tmp_path) == [("acme", 1042)]


async def test_the_page_acts_on_the_conversation_shown_and_can_stop_fail_and_delete(serve, page):
    async with serve(["Line\n" * 60, chat_stream(["Once ", HANG]), error(401)]) as site:
        await open_page(page, site)
        await expect(page.locator("#title")).to_have_text("Conversation: c")
        await page.fill("#conversation", "another")
        await type_in(page, "Hi")
        await type_in(page, "A story")
        await expect(page.locator(".assistant").last).to_have_text("Once")
        await page.click("#stop")
        await site.model.until(lambda: site.model.in_flight == 0)
        await expect(page.locator("#text")).to_have_value("A story")
        await page.click("#send")
        await expect(page.get_by_role("alert")).to_contain_text("API key")
        await expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
        for choice, left in (("dismiss", 2), ("accept", 0)):
            page.once("dialog", lambda dialog, choice=choice: getattr(dialog, choice)())
            await page.click("#forget")
            await expect(page.locator("#forget")).to_be_enabled()
            assert len(await site.history()) == left
        await expect(page.locator("#log > *")).to_have_count(0)
