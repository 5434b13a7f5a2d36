// Keeps a page up to date by fetching it again and changing only what differs, so that focus,
// scrolling and half-filled forms stay as they are.
//
// The cookie alone opens no page, since a browser sends it to every port of the host. So each page
// arrives empty, and is fetched from here with the login's key, which only this origin can read.
"use strict";

const root = document.documentElement;
const byId = (id) => document.getElementById(id);
const SLOW = 10000; // The gateway waits less long than this for a service.
let timer, paused = false, fetching = false, shownAt = new Date(), keptLog = false;

function remembered(theme) {
  try {
    if (theme) localStorage.setItem("theme", theme);
    return localStorage.getItem("theme");
  } catch {
    return theme;
  }
}

function fetchPage() {
  const headers = { "Runrig-Key": localStorage.getItem("key") || "none" };
  return fetch(location.href, { headers, signal: AbortSignal.timeout(30000) });
}

async function parse(answer) {
  return new DOMParser().parseFromString(await answer.text(), "text/html");
}

function isSame(old, fresh) {
  return old.nodeName === fresh.nodeName && (old.id || "") === (fresh.id || "");
}

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  // A page has only the end of a log, so the lines being read would move, or another task's come.
  if (old.id === "task" && isReadingLog()) {
    keptLog = true;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const following = old.nodeName === "PRE" && isAtEnd(old);
  patchChildren(old, fresh);
  if (following) old.scrollTop = old.scrollHeight;
}

// What has an id is matched by it, so a button never becomes another under the reader's hand.
function patchChildren(old, fresh) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) {
    if (child.id && !wanted.has(child.id)) child.remove();
  }
  const kept = new Map([...old.children].filter((c) => c.id).map((c) => [c.id, c]));
  let at = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const match = kept.get(child.id);
    if (match && isSame(match, child)) {
      while (at && at !== match && !at.id) at = removed(at);
      if (at !== match) old.insertBefore(match, at);
      at = match;
    }
    if (at && isSame(at, child)) {
      patch(at, child);
      at = at.nextSibling;
    } else {
      old.insertBefore(child, at);
      toEnd(child);
    }
  }
  while (at) at = removed(at);
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function isAtEnd(log) {
  return log.scrollHeight - log.scrollTop - log.clientHeight < 24;
}

function isReadingLog() {
  return ![...document.querySelectorAll("#task .log pre")].every(isAtEnd);
}

function toEnd(within) {
  const logs = within.nodeName === "PRE" ? [within] : within.querySelectorAll?.("pre");
  for (const log of logs || []) log.scrollTop = log.scrollHeight;
}

function localise(page) {
  for (const time of page.querySelectorAll("time")) {
    time.title = new Date(time.dateTime).toLocaleString("sv");
    if (time.className === "clock") time.textContent = time.title;
  }
}

function say(id, words) {
  byId(id).hidden = !words;
  if (byId(id).textContent !== words) byId(id).textContent = words;
}

function asOf() {
  return `as it was at ${shownAt.toLocaleTimeString("sv")}`;
}

function warnOutOfDate(cause) {
  say("stale", `This page is out of date, ${asOf()}. ${cause}`);
}

function isSelecting() {
  return !getSelection().isCollapsed;
}

function sayWhatIsFrozen() {
  if (paused) say("frozen", `Paused. This page is ${asOf()}.`);
  else if (isSelecting()) say("frozen", `Paused while text is selected. This page is ${asOf()}.`);
  else if (keptLog) say("frozen", "This task's log is paused until you scroll to its end.");
  else say("frozen", "");
}

// A slow answer makes the next one wait longer, so that lookers never crowd out the work.
function plan(took = 0) {
  clearTimeout(timer);
  const every = 1000 * byId("main").dataset.every;
  byId("pause").hidden = !every;
  if (every && !paused) timer = setTimeout(refresh, Math.min(Math.max(every, 20 * took), 30000));
}

async function refresh() {
  sayWhatIsFrozen();
  if (document.hidden || paused || fetching) return;
  if (isSelecting()) return plan();
  const began = performance.now();
  const slow = setTimeout(warnOutOfDate, SLOW, "The gateway is not answering.");
  fetching = true;
  try {
    const answer = await fetchPage();
    if (answer.redirected) return location.reload();
    const page = await parse(answer);
    if (answer.ok || answer.status === 404 || (byId("problem") && page.getElementById("main"))) {
      if (!paused && !isSelecting()) show(page);
      say("stale", "");
    } else {
      warnOutOfDate(problemIn(page, answer));
    }
  } catch {
    warnOutOfDate("The gateway cannot be reached. Trying again.");
  } finally {
    fetching = false;
    clearTimeout(slow);
  }
  sayWhatIsFrozen();
  // Time that went in waiting for a service that is down cost the gateway nothing.
  const isTroubled = !byId("stale").hidden || byId("troubles").querySelector(".missing");
  plan(isTroubled ? 0 : performance.now() - began);
}

function show(page) {
  localise(page);
  document.title = page.title;
  shownAt = new Date();
  keptLog = false;
  patch(byId("main"), page.getElementById("main"));
}

function problemIn(page, answer) {
  return page.querySelector("#problem p")?.textContent || `The gateway answered ${answer.status}.`;
}

// A form is sent from here, so that a refusal leaves the reader on the page, with what they typed.
async function send(event) {
  const form = event.target;
  if (!form.classList.contains("action")) return;
  event.preventDefault();
  say("refusal", "");
  try {
    const body = new URLSearchParams(new FormData(form));
    const answer = await fetch(form.getAttribute("action"), { method: "POST", body });
    if (answer.ok) return location.assign(answer.url);
    const problem = problemIn(await parse(answer), answer);
    // A service that did not answer in time may still have heard.
    say("refusal", `${answer.status < 500 ? "Not done" : "This may not have been done"}. ${problem}`);
  } catch {
    say("refusal", "This may not have been done. The gateway cannot be reached.");
  }
}

function showReading(event) {
  const chart = event.target.closest?.(".chart"), tip = byId("reading");
  const readings = chart ? JSON.parse(chart.dataset.readings) : [];
  tip.hidden = true;
  if (!readings.length) return;
  const box = chart.querySelector("svg").getBoundingClientRect();
  const x = (100 * (event.clientX - box.left)) / box.width;
  const nearest = readings.reduce((a, b) => (Math.abs(b[0] - x) < Math.abs(a[0] - x) ? b : a));
  tip.hidden = Math.abs(nearest[0] - x) > 5;
  tip.textContent = nearest[1];
  const left = Math.min(event.clientX - tip.offsetWidth / 2, innerWidth - tip.offsetWidth - 8);
  tip.style.left = `${Math.max(8, left)}px`;
  tip.style.top = `${box.top - tip.offsetHeight - 4}px`;
}

function closeQuestions(except) {
  for (const open of document.querySelectorAll("details.ask[open]")) {
    if (open.contains(except)) continue;
    if (open.contains(document.activeElement)) open.firstElementChild.focus();
    open.open = false;
  }
}

function start() {
  const isDark = () => getComputedStyle(root).colorScheme === "dark";
  const nameTheme = () => (byId("theme").textContent = isDark() ? "Light" : "Dark");
  byId("theme").hidden = false;
  byId("theme").onclick = () => {
    root.dataset.theme = remembered(isDark() ? "light" : "dark");
    nameTheme();
  };
  byId("pause").onclick = () => {
    byId("pause").ariaPressed = paused = !paused;
    refresh();
  };
  document.body.append(Object.assign(document.createElement("div"), { id: "reading", hidden: true }));
  document.addEventListener("pointermove", showReading);
  document.addEventListener("submit", send);
  document.addEventListener("click", (event) => {
    if (!event.target.closest(".actions, #refusal")) say("refusal", "");
    closeQuestions(event.target);
  });
  document.addEventListener("keydown", (event) => event.key === "Escape" && closeQuestions(null));
  document.addEventListener("visibilitychange", () => Number(byId("main").dataset.every) && refresh());
  nameTheme();
  localise(document);
  toEnd(document);
  plan();
}

async function openPage() {
  const opening = byId("opening");
  if (!opening) return start();
  try {
    if (opening.dataset.key) {
      localStorage.setItem("key", opening.dataset.key);
      return location.replace(opening.dataset.then);
    }
    const answer = await fetchPage();
    if (answer.redirected) return location.replace(answer.url);
    const page = await parse(answer);
    if (!page.getElementById("main")) throw new Error(`the gateway answered ${answer.status}`);
    document.title = page.title;
    document.body.replaceWith(page.body);
  } catch (error) {
    return say("stale", `This page cannot be opened: ${error.message}`);
  }
  shownAt = new Date();
  start();
  if (history.state) scrollTo(0, history.state.scrollY);
  else byId(location.hash.slice(1))?.scrollIntoView();
  // The browser would restore the place itself, but it tries while the page is still empty.
  addEventListener("beforeunload", () => history.replaceState({ scrollY }, ""));
}

if (remembered()) root.dataset.theme = remembered();
document.addEventListener("DOMContentLoaded", openPage);
