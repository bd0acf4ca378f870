// Shows the page that the address names, and keeps it up to date.
//
// A page is a function of the address's parameters and of `refresh`. It returns its `title`, a
// `head` that stays as it is, `load`, which fetches its data, and `render`, which shows that.

import { follow, token } from "./api.js";
import { detectorPage, detectorsPage } from "./pages/detectors.js";
import { address, aside, card, empty, fill, h, present } from "./dom.js";
import { redraw } from "./drawing.js";
import { incidentPage } from "./pages/incident.js";
import { incidentsPage } from "./pages/incidents.js";
import { nodePage } from "./pages/node.js";
import { searchPage } from "./pages/search.js";

const PAGES = new Map([
  ["", incidentsPage],
  ["incident", incidentPage],
  ["detectors", detectorsPage],
  ["detector", detectorPage],
  ["node", nodePage],
  ["search", searchPage],
]);
const REFRESH_MS = 3000;
const TYPING_MS = 250;
const main = document.querySelector("main");
const [search, signOut] = ["#search", "#sign-out"].map((id) => document.querySelector(id));
let refresh, typing;

function open() {
  const [name, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  const [notice, body] = [
    h("p", { class: "notice", role: "alert" }),
    h("div", {}, aside("Loading…")),
  ];
  const parameters = new URLSearchParams(query);
  const page = (PAGES.get(name) ?? incidentsPage)(parameters, () => update());
  let [shown, loading, again] = [null, false, false];

  async function update() {
    if (loading) return void (again = true);
    [loading, again] = [true, false];
    try {
      const data = await page.load();
      notice.textContent = "";
      signOut.hidden = token.get() == null;
      if (shown !== (shown = JSON.stringify(data)))
        keepingFocus(() => fill(body, page.render(data)));
    } catch (error) {
      if (refresh !== update) return;
      if (error.status === 401) return askForToken();
      if (shown && error.status !== 404)
        notice.textContent = `${error.message} What is shown may be out of date.`;
      else ((shown = null), body.replaceChildren(failure(error)));
    }
    loading = false;
    if (again) setTimeout(update, 300);
  }

  refresh = update;
  document.title = `${page.title} · graphvigil`;
  const section = name.startsWith("detector") ? "#/detectors" : "#/";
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
    return empty("Not found", message, " ", h("a", { href: "#/" }, "See the incidents"));
  if (status === 503)
    return empty(
      "One moment",
      "The service is starting or busy. Its first start compiles for up to a minute.",
    );
  return empty("This cannot be shown", message, " The console keeps trying.");
}

function askForToken() {
  signOut.hidden = true;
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
  const wrong =
    token.get() != null && h("p", { class: "notice", role: "alert" }, "That is not its token.");
  main.replaceChildren(
    h(
      "div",
      { class: "narrow" },
      card("This service needs its token", wrong, form, aside("It is kept until this tab closes.")),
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
signOut.addEventListener("click", () => (token.forget(), location.reload()));
addEventListener("hashchange", () => {
  clearTimeout(typing);
  main.focus({ preventScroll: true });
  open();
  scrollTo(0, 0);
});
setInterval(() => document.hidden || refresh(), REFRESH_MS);
setTheme(localStorage.theme);
open();
follow(
  (alert) => {
    document.querySelector("#news").textContent =
      `${alert.detector} ${alert.status}: ${alert.summary}`;
    refresh();
  },
  (state) =>
    Object.assign(document.querySelector("#connection"), {
      textContent: { live: "Live", offline: "Offline", refused: "" }[state],
      className: state,
    }),
);
