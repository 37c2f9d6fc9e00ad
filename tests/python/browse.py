"""Uses a report's page in headless Chromium, and prints what it found as JSON.

usage: browse.py PAGE TASK [SCREENSHOT]
"""

import json
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

page_path, task, *screenshot = sys.argv[1:]
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
    page = browser.new_page(viewport={"width": 1240, "height": 1000})
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path(page_path).resolve().as_uri())
    for path in screenshot:
        page.screenshot(path=path)
    found = {
        "headlines": page.locator(".headline").all_inner_texts(),
        "bars": page.locator(".bar").count(),
        "rows": page.locator("tbody tr").count(),
    }
    page.get_by_label("filter").fill(task)
    found["filtered"] = page.locator("tbody tr").count()
    page.locator("tbody button").first.click()
    page.locator("dialog[open]").wait_for()
    found["episode"] = page.locator("dialog").text_content()
    found["foreign"] = page.locator("img, iframe, b, main script, dialog script").count()
    print(json.dumps({**found, "title": page.title(), "errors": errors, "requests": len(requests)}))
