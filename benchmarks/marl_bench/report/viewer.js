// The episode viewer. All that it shows follows from the page's address, so that a link and Back both work.

function startViewer({ texts, episodes }) {
  const GROUP = "group";
  const lower = texts.map((text) => text.toLowerCase());
  const groups = Map.groupBy(episodes, (episode) => episode.group);
  const facets = {
    run: (episode) => [episode.run],
    phase: (episode) => [episode.phase],
    outcome: (episode) => [episode.outcome],
    role: (episode) => episode.turns.map((turn) => turn.role),
  };
  const filters = [...Object.keys(facets), "text"];
  const address = () => new URLSearchParams(location.hash.slice(1));
  const chips = (className, words) => words.map((word) => make("span", `chip ${className}`, word));
  const outcome = (episode) => chips(episode.outcome, [episode.outcome])[0];
  const message = (className, label, text) =>
    make("div", `message ${className}`, make("span", "label", label), make("pre", "", texts[text]));
  const events = (list) => list.map(([label, text]) => message("event", label, text));
  const where = (episode) => [episode.phase, ...episode.labels].join(" · ");

  function mentions(episode, query) {
    const said = (list) => list.map(([, text]) => text);
    const inTurns = episode.turns.flatMap((turn) => [turn.text, ...turn.view, ...said(turn.events)]);
    return (
      `${episode.task}\n${episode.reason}`.toLowerCase().includes(query) ||
      [...new Set([...said(episode.opening), ...inTurns])].some((text) => lower[text].includes(query))
    );
  }

  function colour(element, { advantage }, episode) {
    if (!advantage) return element;
    // Credit rules differ in scale: full colour is 1, or the group's largest if that is more.
    const turns = groups.get(episode.group).flatMap((each) => each.turns);
    const scale = Math.max(1, ...turns.map((turn) => Math.abs(turn.advantage)));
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

  const moveAndReplies = (turn, episode) => [move(turn, episode), ...events(turn.events)];
  const allMoves = (episode) => [
    ...events(episode.opening),
    ...episode.turns.flatMap((turn) => moveAndReplies(turn, episode)),
  ];

  // An agent's chat, each message once. Where its context did not simply grow, it is given afresh.
  function agentView(episode, agent) {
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

  // A column for each episode of the group, and a row for each turn. Repeats of the same moves go last.
  function sideBySide(chosen) {
    const stored = groups.get(chosen.group);
    const alike = [...Map.groupBy(new Set([chosen, ...stored]), ({ turns }) => `${turns.map((turn) => turn.text)}`).values()];
    const group = [...alike.map((same) => same[0]), ...alike.flatMap((same) => same.slice(1))];
    const places = [...Array(Math.max(...group.map((episode) => episode.turns.length))).keys()];
    const played = (episode, place) => `${episode.turns[place]?.agent} ${episode.turns[place]?.text}`;
    const parting = places.find((place) => group.some((episode) => played(episode, place) !== played(chosen, place)));
    const heads = group.map((episode) => make(
      "th", episode === chosen ? "chosen" : "", `Episode ${stored.indexOf(episode) + 1} `, outcome(episode),
      make("div", "chips", ...chips("reward", episode.returns.map((total) => `return: ${total}`))),
    ));
    const rows = places.flatMap((place) => {
      const row = make("tr", "", ...group.map((episode) =>
        make("td", "", ...(episode.turns[place] ? moveAndReplies(episode.turns[place], episode) : []))));
      if (place !== parting) return [row];
      const notice = make("td", "parting", make("span", "", `The episodes first part here, at turn ${place}.`));
      notice.colSpan = group.length;
      return [make("tr", "", notice), row];
    });
    const table = make("table", "side-by-side", make("thead", "", make("tr", "", ...heads)), make("tbody", "", ...rows));
    const same = parting === undefined ? [make("p", "divider", "All of these episodes made the same moves.")] : [];
    return [...events(chosen.opening), ...same, table];
  }

  function showEpisode(episode, view) {
    const agents = [...new Set(episode.turns.map((turn) => turn.agent))];
    const size = groups.get(episode.group).length;
    const views = new Map([
      ["all", ["All moves", () => allMoves(episode)]],
      ...agents.map((agent) => [`seen by ${agent}`, [`${agent}'s view`, () => agentView(episode, agent)]]),
      ...(size > 1 ? [[GROUP, [`Its group of ${size}`, () => sideBySide(episode)]]] : []),
    ]);
    const ofRole = episode.turns.find((turn) => turn.role === address().get("role"));
    const shown = views.has(view) ? view : ofRole ? `seen by ${ofRole.agent}` : "all";
    const choose = (name) => {
      go({ episode: episode.id, view: name });
      byId("episode").querySelector('.tabs [aria-pressed="true"]').focus();
    };
    const checks = episode.checks.flatMap(([name, met]) => chips(met ? "success" : "failure", [`${met ? "✓" : "✗"} ${name}`]));
    byId("episode").replaceChildren(
      make("h3", "", outcome(episode), " ", episode.reason),
      make("p", "note", `${episode.run} · ${where(episode)} · task ${episode.task}`),
      make("div", "chips", ...checks, ...chips("reward", episode.terms)),
      make("div", "tabs", ...[...views].map(([name, [label]]) => button(name === shown, () => choose(name), label))),
      ...views.get(shown)[1](),
    );
    byId("episode").scrollTo(0, 0);
  }

  const entries = new Map(episodes.map((episode) => {
    const strip = make("span", "strip", ...episode.turns.map((turn) => colour(make("i", ""), turn, episode)));
    const title = make("span", "", outcome(episode), " ", where(episode));
    return [episode, button(false, () => go({ episode: episode.id }), title, make("small", "", episode.run), strip)];
  }));
  let listed = [];

  function show() {
    const wanted = address();
    for (const name of filters) {
      if (byId(`filter-${name}`).value !== (wanted.get(name) ?? "")) byId(`filter-${name}`).value = wanted.get(name) ?? "";
    }
    const query = (wanted.get("text") ?? "").toLowerCase();
    const kept = episodes.filter((episode) =>
      Object.entries(facets).every(([name, of]) => !wanted.get(name) || of(episode).includes(wanted.get(name))) &&
      (!query || mentions(episode, query)));
    byId("count").textContent = `${kept.length} of ${episodes.length}`;
    // Putting the same entries in again would take the focus from them.
    if (kept.length !== listed.length || kept.some((episode, place) => episode !== listed[place])) {
      byId("list").replaceChildren(...kept.map((episode) => entries.get(episode)));
      byId("list").scrollTop = 0;
    }
    listed = kept;
    const chosen = wanted.has("episode") ? kept.find((episode) => episode.id === wanted.get("episode")) : kept[0];
    for (const [episode, entry] of entries) {
      entry.ariaPressed = episode === chosen;
      entry.tabIndex = episode === (chosen ?? kept[0]) ? 0 : -1;
    }
    if (chosen) showEpisode(chosen, wanted.get("view"));
    else byId("episode").replaceChildren(make("p", "note", "No embedded episode matches."));
  }

  // With `again`, this goes on with the last change, and Back undoes both.
  function go(changes, again = false) {
    const wanted = address();
    for (const [name, value] of Object.entries(changes)) value ? wanted.set(name, value) : wanted.delete(name);
    if (`${wanted}` !== `${address()}`) history[again ? "replaceState" : "pushState"](null, "", `#${wanted}`);
    show();
  }

  for (const [name, of] of Object.entries(facets)) {
    byId(`filter-${name}`).append(...[...new Set(episodes.flatMap(of))].map((value) => new Option(value, value)));
  }
  byId("filters").addEventListener("input", ({ target }) => {
    const name = target.id.replace("filter-", "");
    go({ [name]: target.value, episode: "", view: "" }, name === "text" && address().has("text"));
  });
  byId("list").addEventListener("keydown", (event) => {
    const next = { ArrowDown: event.target.nextElementSibling, ArrowUp: event.target.previousElementSibling }[event.key];
    if (!next || event.target.parentElement !== byId("list")) return;
    event.preventDefault();
    next.click();
    next.focus();
  });
  addEventListener("hashchange", show);
  show();
  if (address().has("episode")) {
    byId("list").querySelector('[aria-pressed="true"]')?.scrollIntoView({ block: "nearest" });
    byId("episodes").scrollIntoView();
  }
}

if (byId("library")) startViewer(JSON.parse(byId("library").textContent));
