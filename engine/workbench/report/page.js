"use strict";
// Names from the model reach the page only as text nodes. Only what is shown is built, so a
// large model costs no more than a small one.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Drawings: boxes in rows, with the arrows that skip a row led through a gap in it.

const CHARACTER = 7.3, LINE = 15, PADDING = 6, GAP = 14, ROW_GAP = 26, LONGEST = 30;

const shortened = (text) =>
  text.length <= LONGEST ? text : `${text.slice(0, 10)}…${text.slice(11 - LONGEST)}`;

function layOut(boxes) {
  const items = boxes.map((box) => {
    const texts = [box.title, ...box.lines].map(shortened);
    const width = Math.max(...texts.map((text) => text.length)) * CHARACTER + 4 * PADDING;
    return { box, texts, width, height: texts.length * LINE + 2 * PADDING, level: 0, below: [] };
  });
  // Levels count up from the results, so each box sits just above its first reader.
  for (const item of [...items].reverse()) {
    for (const read of item.box.reads) items[read].level = Math.max(items[read].level, item.level + 1);
  }
  const rows = [];
  const add = (item) => (rows[item.level] ??= []).push(item);
  items.forEach(add);
  const arrows = items.flatMap((item) =>
    item.box.reads.map((read, port) => {
      const route = [items[read]];
      for (let level = items[read].level - 1; level > item.level; level--) {
        route.push({ width: 0, level, below: [] });
        add(route.at(-1));
      }
      const offset = (port - (item.box.reads.length - 1) / 2) * Math.min(24, item.width / item.box.reads.length);
      route.forEach((stop, index) => stop.below.push(() => route[index + 1]?.x ?? item.x + offset));
      return { route, item, offset };
    }),
  );
  for (const row of rows) {
    for (const item of row) {
      item.x = item.below.reduce((sum, x) => sum + x(), 0) / (item.below.length || 1);
    }
    row.sort((a, b) => a.x - b.x);
    let edge = -Infinity, pushed = 0;
    for (const item of row) {
      const x = Math.max(item.x, edge + item.width / 2);
      [pushed, item.x, edge] = [pushed + x - item.x, x, x + item.width / 2 + GAP];
    }
    for (const item of row) item.x -= pushed / row.length;
  }
  let top = 1;
  for (const row of [...rows].reverse()) {
    const height = Math.max(0, ...row.map((item) => item.height ?? 0));
    for (const item of row) Object.assign(item, { top, bottom: top + height });
    top += height + ROW_GAP;
  }
  const left = Math.min(...rows.map((row) => row[0].x - row[0].width / 2)) - 2;
  const right = Math.max(...rows.map((row) => row.at(-1).x + row.at(-1).width / 2)) + 2;
  return { items, arrows, left, width: right - left, height: top - ROW_GAP + 1 };
}

// Its line and its tip, as paths.
function arrowPaths({ route, item, offset }) {
  const x = item.x + offset, y = item.top;
  let path = `M${route[0].x},${route[0].top + route[0].height}`;
  route.forEach((stop, index) => {
    const next = route[index + 1] ?? { x, top: y - 5 }, middle = (stop.bottom + next.top) / 2;
    path += `V${stop.bottom}C${stop.x},${middle} ${next.x},${middle} ${next.x},${next.top}`;
  });
  return [path, `M${x},${y}l-3,-6h6z`];
}

function drawArrows(arrows, kind) {
  const [lines, tips] = [0, 1].map((part) => arrows.map((arrow) => arrowPaths(arrow)[part]).join(""));
  return shape("g", { class: kind }, shape("path", { d: lines }), shape("path", { class: "tip", d: tips }));
}

function drawBox({ box, texts, x, top, width, height }) {
  return shape(
    "g",
    { class: box.kind },
    shape("title", {}, [box.title, ...box.lines].join("\n")),
    shape("rect", { x: x - width / 2, y: top, width, height, rx: /value|transfer/.test(box.kind) ? 16 : 3 }),
    ...texts.map((text, line) => shape("text", { x, y: top + PADDING + (line + 0.75) * LINE }, text)),
  );
}

// Returns the element of each box.
function draw(frame, boxes) {
  frame.replaceChildren();
  if (!boxes.length) return [];
  const { items, arrows, left, width, height } = layOut(boxes);
  const svg = shape("svg", { viewBox: `${left} 0 ${width} ${height}`, role: "img" });
  // It shrinks to fit only as far as it stays legible; past that, the two figures stack.
  frame.parentNode.style.setProperty("--least", `${0.75 * width}px`);
  svg.style.width = `clamp(var(--least), 100%, ${width}px)`;
  const moves = ({ route, item }) => [route[0], item].some((end) => end.box.kind === "transfer");
  const drawn = items.map(drawBox);
  svg.append(drawArrows(arrows.filter((arrow) => !moves(arrow)), "staying"));
  svg.append(drawArrows(arrows.filter(moves), "moving"), ...drawn);
  frame.append(svg);
  return drawn;
}

// The rules, and one firing of one of them.

let firings = [], position = 0;

function showFiring(wanted) {
  position = Math.max(0, Math.min(Math.trunc(wanted) || 0, firings.length - 1));
  byId("stepper").hidden = byId("drawings").hidden = !firings.length;
  if (!firings.length) return;
  const firing = firings[position], more = firing.nodes.length > 4 ? ", …" : "";
  byId("position").value = position + 1;
  byId("previous").disabled = position === 0;
  byId("next").disabled = position === firings.length - 1;
  byId("where").textContent = `rewrite ${firing.number}, at ${firing.nodes.slice(0, 4).join(", ")}${more}`;
  for (const side of ["before", "after"]) draw(byId(side), firing[side]);
}

function showRule(rule, found, button) {
  for (const each of byId("rules").children) each.setAttribute("aria-pressed", each === button);
  byId("rule-name").textContent = rule.name;
  byId("rule-doc").textContent = rule.fired ? rule.doc : "It never fired; rewrite explain says why.";
  byId("rule-about").textContent = rule.about;
  byId("rule-source").textContent = rule.source;
  const cut = rule.firings.length < rule.fired ? ` (the first ${rule.firings.length} are kept)` : "";
  byId("count").textContent = `of ${found.length}${cut}`;
  firings = found;
  showFiring(0);
}

function listRules() {
  const wanted = byId("search").value.trim().toLowerCase();
  const has = (text) => text.toLowerCase().includes(wanted);
  const shows = (firing) => firing.nodes.some(has) || firing.before.some((box) => has(box.title));
  const buttons = data.rules.flatMap((rule) => {
    const whole = has(rule.name), found = whole ? rule.firings : rule.firings.filter(shows);
    if (!whole && !found.length) return [];
    const count = whole ? rule.fired : `${found.length} of ${rule.fired}`;
    const button = element("button", element("span", rule.name), element("span", count));
    button.onclick = () => showRule(rule, found, button);
    return [button];
  });
  byId("rules").replaceChildren(...buttons);
  byId("rule").hidden = byId("rules").hidden = !buttons.length;
  byId("no-rule").hidden = buttons.length > 0;
  byId("no-rule").textContent = wanted ? "No rewrite has such a node." : "No rule fired.";
  buttons[0]?.click();
}

byId("search").oninput = listRules;
byId("previous").onclick = () => showFiring(position - 1);
byId("next").onclick = () => showFiring(position + 1);
byId("position").onchange = () => showFiring(byId("position").value - 1);
listRules();

// The placement's tables, a page at a time.

const PAGE = 50;

function fillTable(table, rows) {
  const filter = Object.assign(element("input"), { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const previous = element("button", "Previous"), next = element("button", "Next");
  const status = element("span"), body = table.createTBody();
  let start = 0;
  function show(first) {
    const wanted = filter.value.trim().toLowerCase();
    const found = rows.filter((row) => row.some((cell) => cell.toLowerCase().includes(wanted)));
    const shown = found.slice((start = first), start + PAGE);
    body.replaceChildren(...shown.map((row) => element("tr", ...row.map((cell) => element("td", cell)))));
    status.textContent = found.length ? `${start + 1} to ${start + shown.length} of ${found.length}` : "none";
    previous.disabled = start === 0;
    next.disabled = start + PAGE >= found.length;
  }
  filter.oninput = () => show(0);
  previous.onclick = () => show(start - PAGE);
  next.onclick = () => show(start + PAGE);
  const controls = element("div", filter, previous, status, next);
  table.before(Object.assign(controls, { className: "controls", id: `${table.id}-controls` }));
  show(0);
}
