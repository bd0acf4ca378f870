// Shows the page that the address names, and keeps it up to date.
//
// A page is a function of the address's parameters and of `refresh`. It returns its `title`, a
// `head` that stays as it is, `load`, which fetches its data, and `render`, which shows that.

import { identify, me, token } from "./api.js";
import { watchService } from "./connection.js";
import { address, aside, card, empty, fill, h, present } from "./dom.js";
import { redraw } from "./drawing.js";
import { changesPage } from "./pages/changes.js";
import { detectorPage, detectorsPage } from "./pages/detectors.js";
import { episodePage, episodesPage } from "./pages/episodes.js";
import { incidentPage } from "./pages/incident.js";
import { incidentsPage } from "./pages/incidents.js";
import { nodePage } from "./pages/node.js";
import { searchPage } from "./pages/search.js";
import { silencesPage } from "./pages/silences.js";
import { forgetDrafts } from "./pages/triage.js";
import { watchlistPage } from "./pages/why.js";

const PAGES = new Map([
  ["", episodesPage],
  ["episode", episodePage],
  ["incidents", incidentsPage],
  ["silences", silencesPage],
  ["incident", incidentPage],
  ["detectors", detectorsPage],
  ["detector", detectorPage],
  ["node", nodePage],
  ["search", searchPage],
  ["watchlist", watchlistPage],
  ["changes", changesPage],
]);
/** By a page, the entry of the menu that it belongs under, if that is not its own. */
const SECTIONS = { episode: "", incident: "incidents", detector: "detectors" };
const REFRESH_MS = 3000;
const TYPING_MS = 250;
const main = document.querySelector("main");
const [search, signOut, identity] = ["#search", "#sign-out", "#identity"].map((id) =>
  document.querySelector(id),
);
let refresh, typing;

function open() {
  const [name, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  const [notice, body] = [
    h("p", { class: "notice", role: "alert" }),
    h("div", {}, aside("Loading…")),
  ];
  const parameters = new URLSearchParams(query);
  const page = (PAGES.get(name) ?? episodesPage)(parameters, () => update());
  let [shown, loading, again] = [null, false, false];

  async function update() {
    if (loading) return void (again = true);
    [loading, again] = [true, false];
    try {
      await identify();
      const data = await page.load();
      notice.textContent = "";
      signOut.hidden = token.get() == null;
      identity.textContent = me.name ? `${me.name} (${me.role})` : "";
      if (shown !== (shown = JSON.stringify(data)))
        keepingFocus(() => fill(body, page.render(data)));
    } catch (error) {
      if (refresh !== update) return;
      if (error.status === 401) return askForToken("That is not its token.");
      if (error.status === 403 && token.get()) return askForToken("That token may not read.");
      if (shown && error.status !== 404)
        notice.textContent = `${error.message} What is shown may be out of date.`;
      else ((shown = null), body.replaceChildren(failure(error)));
    }
    loading = false;
    if (again) setTimeout(update, 300);
  }

  refresh = update;
  document.title = `${page.title} · graphvigil`;
  const section = `#/${SECTIONS[name] ?? name}`;
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.getAttribute("href") === section ? "page" : null;
  if (name !== "search" || document.activeElement !== search.q)
    search.q.value = name === "search" ? parameters.get("q") : "";
  main.replaceChildren(...present(page.head, notice, body));
  update();
}

function keepingFocus(change) {
  const { id, href } = document.activeElement;
  const [was, scrolled] = [document.activeElement, scrollY];
  change();
  scrollTo(scrollX, scrolled);
  if (document.activeElement === was) return;
  const same =
    document.getElementById(id) ??
    [...main.querySelectorAll("a")].find((link) => link.href === href);
  same?.focus({ preventScroll: true });
}

function failure({ status, message }) {
  if (status === 404)
    return empty("Not found", message, " ", h("a", { href: "#/" }, "See the episodes"));
  if (status === 503)
    return empty(
      "One moment",
      "The service is starting or busy. Its first start compiles for up to a minute.",
    );
  return empty("This cannot be shown", message, " The console keeps trying.");
}

/** `refusal` is shown if there was a token. */
function askForToken(refusal) {
  [signOut.hidden, identity.textContent] = [true, ""];
  const input = h("input", {
    type: "password",
    id: "token",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    autocomplete: "current-password",
  });
  const submit = (event) => (event.preventDefault(), token.set(input.value.trim()), open());
  const form = h(
    "form",
    { class: "row", onsubmit: submit },
    h("label", {}, "Token", input),
    h("button", { class: "primary" }, "Sign in"),
  );
  const wrong = token.get() != null && h("p", { class: "notice", role: "alert" }, refusal);
  main.replaceChildren(
    h(
      "div",
      { class: "narrow" },
      card("This service needs a token", wrong, form, aside("It is kept until this tab closes.")),
    ),
  );
  input.focus();
}

/** The first letters make an entry in the history, and the others replace it. */
function find() {
  clearTimeout(typing);
  const [q, searching] = [search.q.value.trim(), location.hash.startsWith("#/search")];
  if (!q && !searching) return;
  history[searching ? "replaceState" : "pushState"](null, "", address("search", { q }));
  open();
}

function setTheme(theme) {
  document.documentElement.style.colorScheme = theme ?? "";
  redraw();
}

document.querySelector("#theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if (localStorage.theme && localStorage.theme !== system) delete localStorage.theme;
  else localStorage.theme = system === "dark" ? "light" : "dark";
  setTheme(localStorage.theme);
});
search.addEventListener("submit", (event) => (event.preventDefault(), find()));
search.addEventListener(
  "input",
  () => (clearTimeout(typing), (typing = setTimeout(find, TYPING_MS))),
);
signOut.addEventListener("click", () => (token.forget(), forgetDrafts(), location.reload()));
addEventListener("hashchange", () => {
  clearTimeout(typing);
  main.focus({ preventScroll: true });
  open();
  scrollTo(0, 0);
});
setInterval(() => document.hidden || refresh(), REFRESH_MS);
setTheme(localStorage.theme);
open();
watchService((alert) => {
  document.querySelector("#news").textContent =
    `${alert.detector} ${alert.status}: ${alert.summary}`;
  refresh();
});
