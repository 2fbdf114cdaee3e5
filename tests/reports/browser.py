"""Headless Chromium with real keys, scrolling and downloads, driven through a pipe."""

import base64
import itertools
import json
import os
import shutil
import subprocess

import pytest

LAPTOP = (1366, 650)
"""What a screen of 1366×768 leaves for the page."""
A4_WIDTH = 718
"""In CSS pixels, between margins of 10 mm."""

_FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-smooth-scrolling",
    "--disable-sync",
)
_WATCH = """const errors = [];
addEventListener("error", (event) => errors.push(event.message ?? "a resource did not load"), true);
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((element) => element.textContent.trim());"""


class Browser:
    """One person's browser, with one tab. ``folder`` gets its profile and its ``Downloads``."""

    def __init__(self, folder, *flags):
        if not (chromium := shutil.which("chromium")):
            pytest.skip("chromium is not on PATH")
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        command = [chromium, *_FLAGS, *as_root, *flags, f"--user-data-dir={folder / 'profile'}"]
        self._process = subprocess.Popen(  # Chromium reads from descriptor 3, and writes to 4.
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._ids, self._unread, self._events, self._tab = itertools.count(1), b"", [], {}
        self.downloads = folder / "Downloads"
        self.call(
            "Browser.setDownloadBehavior",
            behavior="allow",
            downloadPath=str(self.downloads),
            eventsEnabled=True,
        )
        target = self.call("Target.createTarget", url="about:blank")
        self._tab = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Page.enable")
        self.call("Page.addScriptToEvaluateOnNewDocument", source=_WATCH)
        self.resize(*LAPTOP)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate(json.dumps({"id": 0, "method": "Browser.close"}).encode() + b"\0")

    def call(self, method, **params):
        message = {"id": next(self._ids), "method": method, "params": params, **self._tab}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        reply = self._until(lambda other: other.get("id") == message["id"])
        assert "error" not in reply, reply
        return reply["result"]

    def _until(self, is_wanted):
        while not (found := next(filter(is_wanted, self._events), None)):
            more = self._process.stdout.read1()
            assert more, "Chromium has stopped"
            *messages, self._unread = (self._unread + more).split(b"\0")
            self._events += map(json.loads, messages)
        self._events.remove(found)
        return found

    def _navigate(self, action):
        self._events.clear()
        action()
        self._until(lambda event: event.get("method") == "Page.frameStoppedLoading")
        self.settle()

    def open(self, page):
        self._navigate(lambda: self.call("Page.navigate", url=page.absolute().as_uri()))

    def reload(self):
        self._navigate(lambda: self.call("Page.reload"))

    def back(self):
        history = self.call("Page.getNavigationHistory")
        entry = history["entries"][history["currentIndex"] - 1]
        self._navigate(lambda: self.call("Page.navigateToHistoryEntry", entryId=entry["id"]))

    def follow(self, selector):
        self._navigate(lambda: self.click(selector))

    def ask(self, script):
        """What the JavaScript function body ``script`` returns. The page must have had no error."""
        expression = f"""(async () => ({{
            answer: await (async () => {{ {script} }})(), errors,
            fetched: performance.getEntriesByType("resource").map((entry) => entry.name) }}))()"""
        reply = self.call("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in reply, reply["exceptionDetails"]
        found = reply["result"]["value"]
        assert not found["errors"], found["errors"]
        assert not found["fetched"], found["fetched"]
        return found.get("answer")

    def texts(self, selector):
        return self.ask(f"return texts({json.dumps(selector)});")

    def settle(self):
        self.ask("for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame);")

    def press(self, *keys):
        for key in keys:
            text = {"Enter": "\r"}.get(key, key if len(key) == 1 else "")
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, text=text)
            self.call("Input.dispatchKeyEvent", type="keyUp", key=key)

    def point(self, selector):
        """Move the mouse to the middle of an element, and return that place."""
        place = self.ask(
            f"""const element = all({json.dumps(selector)})[0];
            element.scrollIntoViewIfNeeded();
            await new Promise(requestAnimationFrame);
            const {{ x, y, width, height }} = element.getBoundingClientRect();
            return {{ x: x + width / 2, y: y + height / 2 }};"""
        )
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **place)
        return place

    def click(self, selector):
        place = self.point(selector)
        for step in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=step, button="left", clickCount=1, **place)

    def wheel(self, pixels):
        self.call("Input.dispatchMouseEvent", type="mouseWheel", x=400, y=400, deltaX=0, deltaY=pixels)
        self.settle()

    def downloaded(self):
        """The file of the download that has begun, once it is whole."""
        begun = self._until(lambda event: event.get("method") == "Browser.downloadWillBegin")["params"]
        done = {"guid": begun["guid"], "state": "completed"}.items()
        self._until(lambda event: done <= event.get("params", {}).items())
        return self.downloads / begun["suggestedFilename"]

    def resize(self, width, height, media=""):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        self.call("Emulation.setEmulatedMedia", media=media)

    def cut_off(self):
        """The cells that reach beyond their table's frame or the page, on a laptop or on A4."""
        found = []
        for size in ((A4_WIDTH, 1000, "print"), LAPTOP):
            self.resize(*size)
            found += self.ask(
                """const right = (element) => element?.getBoundingClientRect().right ?? Infinity;
                const edge = (cell) => Math.min(right(cell.closest(".scroll")), right(document.body));
                const shown = all("td").filter((cell) => cell.checkVisibility());
                const cut = shown.filter((cell) => right(cell) > edge(cell) + 1);
                return cut.map((cell) => `${cell.textContent.trim()} at ${innerWidth} px`);"""
            )
        return found

    def printed(self):
        """The page on A4, as a PDF file's bytes."""
        return base64.b64decode(self.call("Page.printToPDF", paperWidth=8.27, paperHeight=11.69)["data"])


def ask(page, script, folder, *flags):
    """What the JavaScript function body ``script`` returns once the page has loaded without an error."""
    with Browser(folder, *flags) as browser:
        browser.open(page)
        return browser.ask(script)
