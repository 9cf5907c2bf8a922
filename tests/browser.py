"""Headless Chromium, driven through its DevTools pipe: no driver package, and no port."""

import base64
import json
import os
import select
import shutil
import subprocess
import time
from collections import defaultdict

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)

_PATIENCE = 300  # seconds, against a hang only
_KEYS = {"Tab": (9, ""), "Enter": (13, "\r")} | {
    f"Arrow{way}": (code, "") for code, way in enumerate(("Left", "Up", "Right", "Down"), 37)
}
_FLAGS = [
    *("--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--hide-scrollbars"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


class Chromium:
    def __init__(self, profile):
        as_root = ["--no-sandbox"] * (os.geteuid() == 0)
        # Chromium reads commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", CHROMIUM, *_FLAGS, *as_root]
        self._process = subprocess.Popen(
            [*command, f"--user-data-dir={profile}"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self._unread, self._count, self.events = b"", 0, defaultdict(list)  # by tab

    def receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], _PATIENCE)[0], "Chromium does not answer"
            chunk = self._process.stdout.read(1 << 20)
            assert chunk, "Chromium has stopped"
            self._unread += chunk
        content, self._unread = self._unread.split(b"\0", 1)
        message = json.loads(content)
        self.events[message.get("sessionId")].append(message)
        return message

    def call(self, method, params, **session):
        self._count += 1
        message = {"id": self._count, "method": method, "params": params, **session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self.receive()).get("id") != self._count:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def close(self):
        self._process.stdin.close()  # Chromium exits when its pipe closes
        try:
            self._process.wait(30)
        finally:
            self._process.kill()
            self._process.stdout.close()


class Tab:
    """Each has a window of its own, as a hidden tab is not drawn. All share the cookies."""

    def __init__(self, chromium):
        self._chromium = chromium
        self._target = chromium.call("Target.createTarget", {"url": "about:blank", "newWindow": True})
        self._session = chromium.call("Target.attachToTarget", self._target | {"flatten": True})
        self.events = chromium.events[self._session["sessionId"]]
        for domain in ("Page", "Log", "Runtime", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def call(self, method, **params):
        return self._chromium.call(method, params, **self._session)

    def open(self, page, width=1280, height=900):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.go(lambda: self.call("Page.navigate", url=page if isinstance(page, str) else page.as_uri()))

    def go(self, action, *arguments):
        """Does something that leads to another page, and waits for that page."""
        self.events.clear()
        action(*arguments)
        while not self.heard("Page.loadEventFired"):
            self._chromium.receive()

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def until(self, condition):
        deadline = time.monotonic() + _PATIENCE
        while not self.value(f"Boolean({condition})"):
            assert time.monotonic() < deadline, (condition, self.texts("main"))
            time.sleep(0.02)

    def texts(self, selector):
        """Of the visible elements."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(f"{found}.filter(e => e.checkVisibility()).map(e => e.innerText.trim())")

    def box(self, selector):
        """Scrolls to the element, and gives its place in the window."""
        element = f"document.querySelector({json.dumps(selector)})"
        return self.value(f"{element}.scrollIntoView({{block: 'nearest'}}), {element}.getBoundingClientRect().toJSON()")

    def click(self, selector, clicks=1):
        box = self.box(selector)
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=clicks, **place)

    def type(self, selector, text):
        """In place of what the field holds."""
        self.click(selector, clicks=3)
        self.call("Input.insertText", text=text)

    def press(self, *keys):
        """Each is a character, or a name in `_KEYS`."""
        for key in keys:
            code, text = _KEYS.get(key, (0, key))
            for kind in ("keyDown", "keyUp"):
                self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code, text=text)

    def choose(self, selector, value):
        """Sets a list or a slider."""
        events = "['input', 'change'].map(name => field.dispatchEvent(new Event(name, {bubbles: true})))"
        field = f"document.querySelector({json.dumps(selector)})"
        self.value(f"{{const field = {field}; field.value = {json.dumps(value)}; {events}}}")

    def assert_clean(self, address):
        """Since the page was opened, nothing failed, ran from a planted text, or came from elsewhere."""
        assert not self.heard("Log.entryAdded") and not self.heard("Runtime.exceptionThrown")
        asked = [sent["request"]["url"] for sent in self.heard("Network.requestWillBeSent")]
        assert asked and all(url.startswith((address, "data:")) for url in asked)
        assert self.value("window.ran") is None

    def drop(self, *paths):
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            self.call("Input.dispatchDragEvent", type=kind, x=200, y=300, data=data)

    def screenshot(self):
        """The window as a PNG, once its images are decoded."""
        self.value("Promise.allSettled([...document.querySelectorAll('img[src]')].map(image => image.decode()))")
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def close(self):
        self._chromium.call("Target.closeTarget", self._target)
