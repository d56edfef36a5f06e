// Keeps a page moving for as long as somebody can see it, and says when it cannot.

import { morph } from "./morph.js";
import { LONGEST_MS, Plot } from "./plot.js";

const FIGURES_MS = 1000;
const PAGE_MS = 2000;
const SLOW_MS = 3000;
const PATIENCE_MS = 30_000;
// A costly page is asked for less often, so that watching takes a small share of the server.
const PAUSE_PER_MS = 20;
const LONGEST_PAUSE_MS = 6000;
const SILENT = "The server does not answer";

const main = document.querySelector("main");
const troubles = new Map();

function report(step, trouble, lastAnswer) {
  if (trouble) troubles.set(step, `${trouble}. This page is as it was at ${lastAnswer.toLocaleTimeString()}.`);
  else troubles.delete(step);
  const notice = document.getElementById("connection");
  const [text = ""] = troubles.values();
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = !text;
}

async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401) location.reload();
  const text = await response.text();
  // A proxy's error pages are not ours, and have no <main> with a status.
  const page = response.headers.get("Content-Type")?.includes("html") && new DOMParser().parseFromString(text, "text/html");
  const fresh = page && page.querySelector("main[data-status]");
  if (response.status >= 500 || !(response.ok || fresh)) throw new Error(fresh ? "The database does not answer" : SILENT);
  return fresh || JSON.parse(text);
}

async function repeat(pause, step) {
  for (let lastAnswer = new Date(); ; ) {
    let took = 0;
    if (!document.hidden) {
      const began = performance.now();
      const watchdog = setTimeout(report, SLOW_MS, step, SILENT, lastAnswer);
      try {
        await step();
        took = troubles.has(step) ? 0 : performance.now() - began;
        lastAnswer = new Date();
        report(step, "");
      } catch (error) {
        report(step, error.name === "Error" ? error.message : SILENT, lastAnswer);
      }
      clearTimeout(watchdog);
    }
    await new Promise((resolve) => setTimeout(resolve, pause(took)));
  }
}

function followFigures(plots) {
  let traffic = [];
  let news, heardAt;
  function draw() {
    if (!news || document.hidden) return;
    const sources = { traffic, backlog: news.backlog };
    const clock = news.now + performance.now() - heardAt;
    const latest = Math.max(traffic.at(-1)?.at ?? 0, news.backlog.at(-1)?.at ?? 0);
    const now = clock - latest > news.gaps.traffic ? clock : latest;
    for (const plot of plots) plot.show(sources[plot.source], traffic[0]?.at ?? now, now, news.gaps[plot.source]);
  }
  repeat(() => FIGURES_MS, async () => {
    news = await get(`figures?since=${traffic.at(-1)?.at ?? 0}`);
    heardAt = performance.now();
    traffic = [...traffic, ...news.traffic].filter((point) => point.at > news.now - LONGEST_MS);
    draw();
  });
  setInterval(() => troubles.size && draw(), FIGURES_MS); // time goes on in an outage
}

async function refreshPage() {
  const url = new URL(location.href);
  url.searchParams.delete("explain"); // it is costly, and has a button of its own
  const fresh = await get(url);
  if (fresh.dataset.status !== main.dataset.status) return location.reload();
  const hadFocus = main.contains(document.activeElement);
  morph(main, fresh);
  if (hadFocus && !main.contains(document.activeElement)) main.focus({ preventScroll: true });
}

// A token after the # of a link signs in. Browsers never send that part, so no log gets it.
const token = new URLSearchParams(location.hash.slice(1)).get("token");
const form = document.getElementById("sign-in");
const address = new URL(location.href);
if (token || address.searchParams.has("did")) {
  address.hash = "";
  address.searchParams.delete("did"); // so that an action's outcome is shown once
  history.replaceState(null, "", address);
}
if (token && form) {
  form.elements.token.value = token;
  form.submit();
}

const plots = [...document.querySelectorAll(".plot")].map((figure) => new Plot(figure));
if (plots.length) followFigures(plots);
if (main.hasAttribute("data-live")) {
  setTimeout(repeat, PAGE_MS, (took) => Math.min(Math.max(PAGE_MS, PAUSE_PER_MS * took), LONGEST_PAUSE_MS), refreshPage);
}
