"use strict";

const { report, episodes } = JSON.parse(document.getElementById("data").textContent);
const PAGE_ROWS = 50;

// Strings become text nodes, so nothing that a model or a repository wrote is ever parsed.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

const styled = (className, ...children) => make("span", { className }, children);
const percent = (share) => `${(share * 100).toFixed(1)}%`;
const points = (share) => `${share > 0 ? "+" : ""}${(share * 100).toFixed(1)}`;
const amount = (value, digits = 0) => value?.toLocaleString("en", { maximumFractionDigits: digits }) ?? "";
const colour = (run) => `--colour: var(--run-${run % 4})`;
const card = (title, ...children) => make("section", {}, make("h2", {}, title), children);
const cards = (...children) => make("div", { className: "cards" }, children);
const unique = (values) => [...new Set(values)];

function runCard(run, index) {
  const best = run.pass_at[1];
  const attempts = Object.entries(run.score.attempts).map(([status, count]) => [styled(status, `${amount(count)} ${status}`), "  "]);
  const settings = Object.entries(run.settings).filter(([, value]) => value !== null && value !== false);
  return make(
    "section",
    { className: "run", style: colour(index) },
    make("h2", {}, run.name),
    best && make("p", {}, styled("headline", percent(best.value)), styled("faint", ` pass@1, ${percent(best.low)} to ${percent(best.high)}`)),
    make("p", {}, `${amount(run.score.solved, 2)} solved of ${run.score.tasks} tasks; ${run.score.valid_tasks} are valid.`),
    make("p", { className: "said" }, attempts),
    run.score.ladder && make("p", {}, `Solved after each round: ${run.score.ladder.map((solved) => amount(solved, 2)).join(", ")}.`),
    run.published.length > 0 &&
      make("details", { open: index === 0 }, make("summary", {}, "Published by GuildLM, out of 51"), run.published.map(([arm, solved]) => make("p", {}, `${solved}: ${arm}`))),
    run.score.solved_by_targets != null && make("p", {}, `${amount(run.score.solved_by_targets, 2)} by the targets alone, as CodeWalk counts.`),
    run.score.flagged > 0 && make("p", {}, make("button", { className: "plain warning", onclick: () => table.find("flagged") }, `${amount(run.score.flagged)} solved with flags`)),
    run.caveats.map((text) => make("p", { className: "warning" }, text)),
    make("details", {}, make("summary", { className: "faint" }, "settings"), make("pre", {}, settings.map(([name, value]) => `${name}: ${JSON.stringify(value)}\n`))),
  );
}

// One bar for each run that has a value: a share, with its interval if it has one.
function bars(label, valueIn) {
  const shown = report.runs.map((run, index) => [valueIn(run), index]).filter(([value]) => value);
  const cells = shown.map(([{ value, low, high, tasks, text }, index]) => [
    make(
      "div",
      { className: "track", style: colour(index), title: text ?? `${percent(low)} to ${percent(high)}, on ${tasks} tasks` },
      make("div", { className: "bar", style: `width: ${percent(value)}` }),
      low != null && make("div", { className: "interval", style: `left: ${percent(low)}; width: ${percent(high - low)}` }),
    ),
    styled("value", text ?? percent(value)),
  ]);
  return shown.length > 0 && make("div", { className: "chart", style: `--bars: ${shown.length}` }, styled("label", label), cells);
}

function scoresCard() {
  const ks = unique(report.runs.flatMap((run) => Object.keys(run.pass_at))).sort((a, b) => a - b);
  const others = { "pass@1 by upstream's rule": "upstream", "pass@1 by the targets alone": "targets", "bugs fixed": "bugs_fixed", "edited a right file": "right_file" };
  return card(
    "Scores",
    ks.map((k) => bars(`pass@${k}`, (run) => run.pass_at[k])),
    Object.entries(others).map(([label, field]) => bars(label, (run) => run[field])),
    make("p", { className: "faint" }, "Lines are 95% intervals, with a repository's tasks counted as related."),
  );
}

function spentTable() {
  const whats = unique(report.runs.flatMap((run) => run.spent.map((spent) => spent.what)));
  const cell = (spent, digits) => make("td", { className: "number" }, spent && [amount(spent.median, digits), make("div", { className: "faint" }, amount(spent.total, digits && 2))]);
  const row = (what) => make("tr", {}, make("td", {}, what), report.runs.map((run) => cell(run.spent.find((it) => it.what === what), what === "dollars" ? 3 : 0)));
  const head = make("tr", {}, make("th", {}, "Median, and total"), report.runs.map((run) => make("th", { className: "number" }, run.name)));
  return make("div", { className: "scroll" }, make("table", {}, head, whats.map(row)));
}

function splitsCard() {
  const groupsOf = (run, by) => run.splits.find((split) => split.by === by)?.groups ?? [];
  const charts = unique(report.runs.flatMap((run) => run.splits.map((split) => split.by))).map((by) => [
    make("h3", {}, `By ${by}`),
    unique(report.runs.flatMap((run) => groupsOf(run, by).map(([name]) => name))).map((name) =>
      bars(name, (run) => groupsOf(run, by).find(([other]) => other === name)?.[1]),
    ),
  ]);
  return charts.length > 0 && card("pass@1 by kind of task", charts);
}

function failuresCard() {
  const all = report.runs.flatMap((run) => run.failures);
  const most = Math.max(...all.map(([, count]) => count));
  const countIn = (why) => (run) => {
    const count = run.failures.find(([other]) => other === why)?.[1] ?? 0;
    return { value: count / most, text: amount(count) };
  };
  return card("Failures and effort", unique(all.map(([why]) => why)).map((why) => bars(why, countIn(why))), spentTable());
}

function comparisonCard({ first, second, difference, p, flipped }) {
  const flip = ({ task, first, second }) =>
    make("p", {}, styled(second > first ? "solved" : "unsolved", `${percent(first)} → ${percent(second)} `), make("button", { className: "plain", onclick: () => table.find(task) }, task));
  const better = flipped.filter((it) => it.second > it.first).length;
  return card(
    `${second} against ${first}`,
    difference
      ? [
          make("p", {}, styled("headline", points(difference.value)), styled("faint", ` points, ${points(difference.low)} to ${points(difference.high)}`)),
          make("p", {}, `On ${difference.tasks} shared tasks; sign test p ${p < 0.001 ? "< 0.001" : `= ${p.toFixed(3)}`}.`),
          make("details", {}, make("summary", {}, `${better} tasks better, ${flipped.length - better} worse`), flipped.map(flip)),
        ]
      : make("p", {}, "They have no judged task in common."),
  );
}

async function unpack(index) {
  const bytes = Uint8Array.from(atob(document.getElementById(`episode-${index}`).textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function diff(text) {
  const kind = (line) => ({ "+": "added", "-": "removed", "@": "faint" })[line[0]] ?? "";
  return make("pre", {}, text.split("\n").map((line) => styled(kind(line), `${line}\n`)));
}

function stepView(step) {
  if (step.tool === undefined) {
    return [
      step.reasoning && make("details", {}, make("summary", { className: "faint" }, "reasoning"), make("pre", {}, step.reasoning)),
      step.text && make("p", { className: "said" }, step.text),
      step.advice && make("p", { className: "warning" }, step.advice),
    ];
  }
  const title = `${step.number}. ${step.tool} ${step.arguments.map(([, value]) => value.slice(0, 120)).join(" ")}`;
  return make(
    "details",
    {},
    make("summary", { className: step.refused ? "refused" : "" }, title),
    step.arguments.map(([name, value]) => [make("h3", {}, name), make("pre", {}, value)]),
    make("h3", {}, "reply"),
    make("pre", {}, step.reply),
  );
}

async function showEpisode(episode) {
  const { folder, steps, patch, grader } = await unpack(episode.index);
  const dialog = document.querySelector("dialog");
  const content = make(
    "div",
    {},
    make("h2", {}, `${episode.task}, sample ${episode.sample}`),
    make("p", {}, styled(episode.status, episode.status), ` ${episode.reason ?? ""}`),
    episode.flags.map((flag) => make("p", { className: "warning" }, flag)),
    make("p", { className: "faint" }, folder ? `The whole record is in ${folder}` : "The episode's folder was not found."),
    steps.length > 0 && [make("h3", {}, "Calls"), steps.map(stepView)],
    patch && [make("h3", {}, "Diff"), diff(patch)],
    grader && [make("h3", {}, "Grader"), make("pre", {}, grader)],
  );
  dialog.replaceChildren(make("button", { onclick: () => dialog.close() }, "Close"), content);
  dialog.showModal();
}

function episodeTable() {
  const several = report.runs.length > 1;
  const columns = [
    { title: "task", of: (it) => it.task, view: (it) => make("button", { className: "plain", onclick: () => showEpisode(it) }, it.task) },
    several && { title: "run", of: (it) => report.runs[it.run].name },
    { title: "sample", of: (it) => it.sample, isNumber: true },
    { title: "status", of: (it) => it.status, view: (it) => styled(it.status, it.status) },
    { title: "why", of: (it) => it.why ?? it.reason?.slice(0, 80) ?? (it.flags.length > 0 ? "flagged" : "") },
    { title: "bugs fixed", of: (it) => it.fixed / it.bugs, view: (it) => `${it.fixed} of ${it.bugs}`, isNumber: true },
    ...["calls", "seconds", "tokens", "cost"]
      .filter((field) => episodes.some((it) => it[field] != null))
      .map((field) => ({ title: field, of: (it) => it[field] ?? -1, view: (it) => amount(it[field], field === "cost" ? 3 : 0), isNumber: true })),
  ].filter(Boolean);
  episodes.forEach((it, index) => Object.assign(it, { index, words: `${it.task} ${it.why ?? ""} ${it.reason ?? ""} ${it.flags.length > 0 ? "flagged" : ""}`.toLowerCase() }));

  let [page, order, direction] = [0, columns[0], 1];
  const restart = () => turnTo(0);
  const choice = (label, options) =>
    make("select", { ariaLabel: label, onchange: restart }, make("option", { value: "" }, `any ${label}`), options.map(([value, text]) => make("option", { value }, text)));
  const search = make("input", { type: "search", placeholder: "Filter by task or reason", ariaLabel: "filter", oninput: restart });
  const status = choice("status", unique(episodes.map((it) => it.status)).map((it) => [it, it]));
  const run = choice("run", report.runs.map((it, index) => [index, it.name]));
  const previous = make("button", { onclick: () => turnTo(page - 1) }, "Previous");
  const next = make("button", { onclick: () => turnTo(page + 1) }, "Next");
  const [place, body] = [styled("faint"), make("tbody", {})];
  const alignment = (column) => ({ className: column.isNumber ? "number" : "" });

  function turnTo(wanted) {
    page = wanted;
    const words = search.value.toLowerCase().split(/\s+/);
    const isChosen = (it) => words.every((word) => it.words.includes(word)) && [it.status, ""].includes(status.value) && [`${it.run}`, ""].includes(run.value);
    const chosen = episodes.filter(isChosen).sort((a, b) => direction * ((order.of(a) > order.of(b)) - (order.of(a) < order.of(b))));
    const shown = chosen.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS);
    body.replaceChildren(...shown.map((it) => make("tr", {}, columns.map((column) => make("td", alignment(column), (column.view ?? column.of)(it))))));
    place.textContent = `${Math.min(page * PAGE_ROWS + 1, chosen.length)}–${page * PAGE_ROWS + shown.length} of ${amount(chosen.length)}`;
    [previous.disabled, next.disabled] = [page === 0, (page + 1) * PAGE_ROWS >= chosen.length];
  }
  function sortBy(column) {
    [order, direction] = [column, order === column ? -direction : 1];
    restart();
  }
  function find(task) {
    search.value = task;
    restart();
    search.scrollIntoView();
  }

  restart();
  const head = make("tr", {}, columns.map((column) => make("th", alignment(column), make("button", { className: "plain", onclick: () => sortBy(column) }, column.title))));
  const controls = make("div", { className: "controls" }, search, status, several && run, previous, place, next);
  return { find, element: card("Episodes", controls, make("div", { className: "scroll" }, make("table", {}, make("thead", {}, head), body))) };
}

const table = episodeTable();
document.querySelector("main").append(
  make("h1", {}, "fixbay report"),
  cards(report.runs.map(runCard), report.comparisons.map(comparisonCard)),
  cards(scoresCard(), splitsCard(), failuresCard()),
  table.element,
);
