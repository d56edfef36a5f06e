// Keeps a page's figures moving, for as long as somebody can see it.

import { LONGEST_MS, Plot } from "./plot.js";

const FIGURES_MS = 1000;
const REGIONS_MS = 2000;
const PATIENCE_MS = 30_000;

async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401) location.reload();
  if (!response.ok) throw new Error(response.status === 503 ? "The database does not answer" : response.statusText);
  return response;
}

async function repeat(pause, step) {
  const notice = document.getElementById("connection");
  for (;;) {
    if (!document.hidden) {
      try {
        await step();
        notice.hidden = true;
      } catch (error) {
        const why = error.name === "Error" ? error.message : "The server does not answer";
        notice.textContent = `${why}. These figures are out of date.`;
        notice.hidden = false;
      }
    }
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

function followFigures(plots) {
  let traffic = [];
  repeat(FIGURES_MS, async () => {
    const news = await (await get(`figures?since=${traffic.at(-1)?.at ?? 0}`)).json();
    traffic = [...traffic, ...news.traffic].filter((point) => point.at > news.now - LONGEST_MS);
    const sources = { traffic, backlog: news.backlog };
    const now = Math.max(traffic.at(-1)?.at ?? news.now, news.backlog.at(-1)?.at ?? 0);
    for (const plot of plots) plot.show(sources[plot.source], traffic[0]?.at ?? now, now);
  });
}

function isInUse(region) {
  const selection = getSelection();
  return region.querySelector(":focus-visible") || (!selection.isCollapsed && selection.containsNode(region, true));
}

async function refreshRegions() {
  const page = new DOMParser().parseFromString(await (await get(location.href)).text(), "text/html");
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh && !fresh.isEqualNode(region) && !isInUse(region)) region.replaceChildren(...fresh.childNodes);
  }
}

// A token after the # of a link signs in. Browsers never send that part, so no log gets it.
const token = new URLSearchParams(location.hash.slice(1)).get("token");
const form = document.getElementById("sign-in");
if (token) history.replaceState(null, "", location.pathname + location.search);
if (token && form) {
  form.elements.token.value = token;
  form.submit();
}

const plots = [...document.querySelectorAll(".plot")].map((figure) => new Plot(figure));
if (plots.length) followFigures(plots);
if (document.querySelector("[data-live]")) setTimeout(repeat, REGIONS_MS, REGIONS_MS, refreshRegions);
