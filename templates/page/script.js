"use strict";

const NAME = 0, KIND = 1, FIRST_FIGURE = 3, SHARE = 6;
const LONG_PATH = 9;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function sortKey(layer, column) {
  const cell = layer.row.cells[column];
  if (column < FIRST_FIGURE) return cell.textContent;
  if (cell.textContent === "exact") return Infinity;
  if (cell.textContent === "inf/NaN") return -Infinity;
  const text = column === SHARE ? cell.style.getPropertyValue("--share") : cell.textContent;
  return parseFloat(text.replace("−", "-"));
}

// A module is a run of two or more neighbouring layers whose paths start alike.
function groupByModule(layers, start, parents) {
  const items = [];
  for (let from = 0, to; from < layers.length; from = to) {
    const part = layers[from].path[start];
    for (to = from + 1; part !== undefined && layers[to]?.path[start] === part; ) to++;
    const members = layers.slice(from, to);
    if (members.length === 1) {
      members[0].parents = parents;
      items.push(members[0]);
      continue;
    }
    let end = start + 1;
    const next = () => members[0].path[end];
    while (next() !== undefined && members.every((member) => member.path[end] === next())) end++;
    const group = { name: members[0].path.slice(0, end).join("."), members, parents, folded: false };
    items.push(group, ...groupByModule(members, end, [...parents, group]));
  }
  return items;
}

// Under its module's row a name need not repeat a long path, and it may break at its dots.
function shorten(item) {
  const code = item.row.querySelector("code");
  const name = code.textContent;
  const module = item.parents.at(-1)?.name ?? "";
  const hidden = module.length > LONG_PATH && module.length < name.length ? module.length : 0;
  const breakable = (text) => text.split(/(?=[.:])/).flatMap((part) => [part, element("wbr")]);
  const path = element("span", { className: "path" }, ...breakable(name.slice(0, hidden)));
  code.replaceChildren(path, ...breakable(name.slice(hidden)));
  code.title = name;
}

function groupRow(group, toggle) {
  const total = group.members.reduce((sum, layer) => sum + (sortKey(layer, SHARE) || 0), 0);
  const label = element("small", {}, `${group.members.length} layers`);
  group.button = element("button", { type: "button", onclick: toggle }, element("code", {}, group.name), " ", label);
  const cells = Array.from({ length: SHARE + 1 }, () => element("td"));
  cells[NAME].append(group.button);
  cells[SHARE].append(`${(Math.round(total * 10) / 10 + 0).toFixed(1).replace("-", "−")}%`);
  return element("tr", { className: "group" }, ...cells);
}

function enhance(card) {
  const body = card.querySelector("tbody");
  const headings = [...card.querySelectorAll("th")];
  const [search, kind, show, foldAll, counter] = card.querySelector(".controls").children;
  const layers = [...body.rows].map((row) => {
    const name = row.querySelector("summary code").textContent;
    const words = [row.querySelector("summary"), row.cells[KIND], row.cells[KIND + 1]];
    const text = words.map((node) => node.textContent).join(" ").toLowerCase();
    return { row, text, path: name.replace(/[:#].*/, "").split(".", 12) };
  });
  const tree = groupByModule(layers, 0, []);
  const groups = tree.filter((item) => item.members);
  let order = null;

  function refresh() {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const layer of layers) {
      layer.matches =
        words.every((word) => layer.text.includes(word)) &&
        (!kind.value || layer.row.cells[KIND].textContent === kind.value) &&
        layer.row.matches(show.value);
    }
    for (const item of tree) {
      const matches = item.members ? !order && item.members.some((layer) => layer.matches) : item.matches;
      item.row.hidden = !matches || (!order && item.parents.some((group) => group.folded));
      item.button?.setAttribute("aria-expanded", !item.folded);
    }
    foldAll.disabled = Boolean(order) || !groups.length;
    foldAll.textContent = groups.some((group) => group.folded) ? "Unfold all" : "Fold all";
    counter.value = `${layers.filter((layer) => layer.matches).length} of ${layers.length} layers`;
  }

  function arrange() {
    let items = tree;
    if (order) {
      const keyed = layers.map((layer) => [order.column === NAME ? layer.text : sortKey(layer, order.column), layer]);
      const collator = new Intl.Collator("en", { numeric: true });
      const compare = order.column < FIRST_FIGURE ? collator.compare : (a, b) => (a > b) - (a < b);
      // Layers without the figure go last, in either direction.
      keyed.sort(([a], [b]) => Number.isNaN(a) - Number.isNaN(b) || order.sign * compare(a, b));
      items = keyed.map(([, layer]) => layer);
    }
    body.replaceChildren();
    for (const item of items) body.append(item.row);
    card.classList.toggle("tree", !order);
    headings.forEach((heading, column) => {
      if (order?.column === column) heading.setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
      else heading.removeAttribute("aria-sort");
    });
    refresh();
  }

  // Worst first, then the reverse, then the order of execution again.
  function sortBy(column) {
    const first = column === SHARE ? -1 : 1;
    if (order?.column !== column) order = { column, sign: first };
    else order = order.sign === first ? { column, sign: -first } : null;
    arrange();
  }

  function fold(chosen, folded) {
    for (const group of chosen) group.folded = folded;
    refresh();
  }

  for (const group of groups) group.row = groupRow(group, () => fold([group], !group.folded));
  for (const item of tree) {
    item.row.style.setProperty("--depth", item.parents.length);
    shorten(item);
  }
  headings.forEach((heading, column) => {
    heading.append(element("button", { type: "button", onclick: () => sortBy(column) }, ...heading.childNodes));
  });
  search.oninput = kind.onchange = show.onchange = () => fold(groups, false);
  foldAll.onclick = () => fold(groups, !groups.some((group) => group.folded));
  card.addEventListener("reveal", ({ target }) => {
    const layer = layers.find((candidate) => candidate.row === target);
    if (!layer.matches) [search.value, kind.value, show.value] = ["", "", "*"];
    fold(layer.parents, false);
  });
  card.querySelector(".controls").hidden = false;
  arrange();
}

function reveal(id) {
  const target = id && document.getElementById(id);
  if (!target) return;
  for (let node = target; (node = node.parentElement.closest("details")); ) node.open = true;
  if (target.matches(".layers tr")) {
    target.dispatchEvent(new Event("reveal", { bubbles: true }));
    target.querySelector("details").open = true;
    target.querySelector("summary").focus({ preventScroll: true });
  }
  target.scrollIntoView();
}

document.querySelectorAll(".layers").forEach(enhance);
addEventListener("hashchange", () => reveal(location.hash.slice(1)));
addEventListener("beforeprint", () => document.querySelectorAll(".backend").forEach((fold) => (fold.open = true)));
addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (!link) return;
  // In a notebook's frame, following the link would load the notebook's own address.
  if (location.href.startsWith("about:")) event.preventDefault();
  reveal(link.getAttribute("href").slice(1));
});
reveal(location.hash.slice(1));
