"use strict";
// Text reaches the page only as text nodes. The page's policy refuses anything else.

const byId = (id) => document.getElementById(id);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function button(className, pressed, onClick, ...children) {
  const element = make("button", className, ...children);
  element.ariaPressed = pressed;
  element.addEventListener("click", onClick);
  return element;
}

function startLegend(legend) {
  const buttons = [...legend.children];
  for (const clicked of buttons) {
    clicked.addEventListener("click", () => {
      clicked.ariaPressed = clicked.ariaPressed !== "true";
      const chosen = buttons.filter((each) => each.ariaPressed === "true").map((each) => each.value);
      for (const curve of document.querySelectorAll("[data-method]")) {
        curve.classList.toggle("chosen", chosen.includes(curve.dataset.method));
        curve.classList.toggle("faded", chosen.length > 0 && !chosen.includes(curve.dataset.method));
      }
    });
  }
}

function startViewer({ texts, episodes }) {
  const lower = texts.map((text) => text.toLowerCase());
  const facets = {
    run: (episode) => [episode.run],
    phase: (episode) => [episode.phase],
    outcome: (episode) => [episode.outcome],
    role: (episode) => episode.turns.map((turn) => turn.role),
  };
  const chips = (className, words) => words.map((word) => make("span", `chip ${className}`, word));
  const message = (className, label, text) =>
    make("div", `message ${className}`, make("span", "label", label), make("pre", "", texts[text]));
  const events = (list) => list.map(([label, text]) => message("event", label, text));
  const where = (episode) => [episode.phase, ...episode.labels].join(" · ");

  function mentions(episode, query) {
    const said = (list) => list.map(([, text]) => text);
    const own = episode.turns.flatMap((turn) => [turn.text, ...turn.view, ...said(turn.events)]);
    return (
      `${episode.task}\n${episode.reason}`.toLowerCase().includes(query) ||
      [...new Set([...said(episode.opening), ...own])].some((text) => lower[text].includes(query))
    );
  }

  function colour(element, { advantage }, episode) {
    if (!advantage) return element;
    // Credit rules differ in scale: full colour is 1, or the episode's largest if that is more.
    const scale = Math.max(1, ...episode.turns.map((turn) => Math.abs(turn.advantage)));
    element.classList.add(advantage > 0 ? "raised" : "lowered");
    element.style.setProperty("--strength", 0.2 + (0.8 * Math.abs(advantage)) / scale);
    return element;
  }

  function move(turn, episode) {
    const head = make("div", "head", make("b", "", turn.agent), `turn ${turn.index}`, ...chips("failure", turn.flaws));
    if (turn.advantage !== null) {
      head.append(make("span", "advantage", `advantage ${turn.advantage > 0 ? "+" : ""}${turn.advantage.toFixed(3)}`));
    }
    const calls = turn.calls.map(([name, text]) => make("pre", "call", make("b", "", name || "unread"), " ", texts[text]));
    const card = make("div", "turn", head, make("pre", "", texts[turn.text]), ...calls);
    if (turn.rewards.length) card.append(make("div", "chips", ...chips("reward", turn.rewards)));
    return colour(card, turn, episode);
  }

  const allMoves = (episode) => [
    ...events(episode.opening),
    ...episode.turns.flatMap((turn) => [move(turn, episode), ...events(turn.events)]),
  ];

  // An agent's chat, each message once. Where its context did not simply grow, it is given afresh.
  function ownView(episode, agent) {
    let shown = [];
    return episode.turns.filter((turn) => turn.agent === agent).flatMap((turn) => {
      const grew = shown.every((text, place) => turn.view[place] === text);
      const fresh = turn.view.map((text, place) => [text, place]).slice(grew ? shown.length : 0);
      shown = [...turn.view, turn.text];
      return [
        ...(grew ? [] : [make("p", "divider", "Its context changed. It now sees:")]),
        ...fresh.map(([text, place]) => message("seen", place ? (place % 2 ? "user" : "assistant") : "system", text)),
        move(turn, episode),
      ];
    });
  }

  function showEpisode(episode, agent) {
    const tab = (name, label) => button("", name === agent, () => showEpisode(episode, name), label);
    const agents = [...new Set(episode.turns.map((turn) => turn.agent))];
    const checks = episode.checks.flatMap(([name, met]) => chips(met ? "success" : "failure", [`${met ? "✓" : "✗"} ${name}`]));
    byId("episode").replaceChildren(
      make("h3", "", ...chips(episode.outcome, [episode.outcome]), " ", episode.reason),
      make("p", "note", `${episode.run} · ${where(episode)} · task ${episode.task}`),
      make("div", "chips", ...checks, ...chips("reward", episode.returns)),
      make("div", "tabs", tab(undefined, "All moves"), ...agents.map((name) => tab(name, `${name}'s view`))),
      ...(agent === undefined ? allMoves(episode) : ownView(episode, agent)),
    );
    byId("episode").scrollTop = 0;
  }

  function entry(episode) {
    const strip = make("span", "strip", ...episode.turns.map((turn) => colour(make("i", ""), turn, episode)));
    const choose = () => {
      for (const other of byId("list").children) other.ariaPressed = other === element;
      showEpisode(episode, episode.turns.find((turn) => turn.role === byId("filter-role").value)?.agent);
    };
    const element = button(
      "", false, choose,
      make("span", "", ...chips(episode.outcome, [episode.outcome]), " ", where(episode)),
      make("small", "", episode.run), strip,
    );
    return element;
  }

  function filter() {
    const query = byId("filter-text").value.toLowerCase();
    const wanted = Object.entries(facets).map(([name, of]) => [byId(`filter-${name}`).value, of]);
    const kept = episodes.filter(
      (episode) => wanted.every(([value, of]) => !value || of(episode).includes(value)) && (!query || mentions(episode, query)),
    );
    byId("count").textContent = `${kept.length} of ${episodes.length}`;
    byId("list").replaceChildren(...kept.map(entry));
    byId("list").scrollTop = 0;
    if (kept.length) byId("list").firstChild.click();
    else byId("episode").replaceChildren(make("p", "note", "No embedded episode matches."));
  }

  for (const [name, of] of Object.entries(facets)) {
    byId(`filter-${name}`).append(...[...new Set(episodes.flatMap(of))].map((value) => new Option(value, value)));
  }
  byId("filters").addEventListener("input", filter);
  filter();
}

if (byId("legend")) startLegend(byId("legend"));
if (byId("library")) startViewer(JSON.parse(byId("library").textContent));
