"""Opens a report in headless Chromium, and acts on it through the events that a user would cause."""

import html
import json
import re
import shutil
import subprocess

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--window-size=1400,900"]
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]

BEFORE = """
const seen = {}, problems = [];
addEventListener('error', event => problems.push(event.message));
addEventListener('securitypolicyviolation', event => problems.push(event.blockedURI));
"""

AFTER = "document.body.appendChild(document.createElement('output')).append(JSON.stringify([seen, problems]))"

HANDS = """
const all = selector => [...document.querySelectorAll(selector)];
const names = selector => all(selector).map(each => each.dataset.name);
const box = name => all('.box').find(each => each.dataset.name === name);
const click = element => element.dispatchEvent(new MouseEvent('click', {bubbles: true}));
const press = label => click(all('button').find(each => each.textContent.includes(label)));
const panel = () => all('aside')[0].innerText;
const colour = name => getComputedStyle(box(name).querySelector('.face')).stroke;
const frameOf = element => element.querySelector('.face').getBoundingClientRect();
const holds = (frame, {x, y}) => x > frame.left && x < frame.right && y > frame.top && y < frame.bottom;
const key = key => all('input')[0].dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}));
function type(text) {
  all('input')[0].value = text;
  all('input')[0].dispatchEvent(new Event('input'));
}
function isInView(name) {
  const {left, top, right, bottom} = frameOf(box(name)), view = all('.view')[0].getBoundingClientRect();
  return holds(view, {x: left, y: top}) && holds(view, {x: right, y: bottom});
}
// The pairs of boxes that an arrow joins, judged by the picture alone. It does not follow wires into open modules.
function arrows() {
  const frames = all('.box:not(.open)').map(each => [each.dataset.name, frameOf(each)]);
  return all('.wire').flatMap(wire => {
    const nameAt = (x, y) => {
      const point = new DOMPoint(+x, +y).matrixTransform(wire.getScreenCTM());
      return frames.find(([, frame]) => holds(frame, point))?.[0];
    };
    const path = wire.getAttribute('d'), [, x, y] = path.match(/^M(\\S+) ([^V]+)/);
    return [...path.matchAll(/(\\S+) ([\\d.]+)v/g)].map(tip => `${nameAt(x, y - 3)} > ${nameAt(tip[1], +tip[2] + 8)}`);
  });
}
function overlaps() {
  const frames = all('.box:not(.open)').map(frameOf);
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  return frames.filter((a, at) => frames.slice(0, at).some(b => meet(a, b))).length;
}
"""


def visit(report, script, address=""):
    """Runs `script` once the page has loaded, and returns what it put into the object `seen`."""
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    page = report.with_name("visited.html")
    page.write_text(
        report.read_text().replace("<style>", f"<script>{BEFORE}</script><style>", 1)
        + f"<script>{{{HANDS}{script}}}</script><script>{AFTER}</script>"
    )
    profile = f"--user-data-dir={report.with_name('profile')}"
    command = [CHROMIUM, *FLAGS, *OFFLINE, profile, "--dump-dom", page.as_uri() + address]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen, problems = json.loads(html.unescape(re.findall("<output>(.*)</output>", dom)[-1]))
    assert problems == []
    return seen
