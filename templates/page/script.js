"use strict";

const NAME = 0, KIND = 1, FIRST_FIGURE = 3, HARM = 6;
const LONG_PATH = 9;
const REACH_PX = 30;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A name may break at its dots.
function breakable(name) {
  return name.split(/(?=[.:])/).flatMap((part) => [part, element("wbr")]);
}

function sortKey(layer, column) {
  const cell = layer.row.cells[column];
  if (column === NAME) return layer.text;
  if (column < FIRST_FIGURE) return cell.textContent;
  if (cell.textContent === "exact") return Infinity;
  if (cell.textContent === "inf/NaN") return -Infinity;
  return parseFloat(cell.style.getPropertyValue("--share") || cell.textContent.replace("−", "-"));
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

// Under its module's row a name need not repeat a long path.
function shorten(item) {
  const code = item.row.querySelector("code");
  const name = code.textContent;
  const module = item.parents.at(-1)?.name ?? "";
  const hidden = module.length > LONG_PATH && module.length < name.length ? module.length : 0;
  const path = element("span", { className: "path" }, ...breakable(name.slice(0, hidden)));
  code.replaceChildren(path, ...breakable(name.slice(hidden)));
  code.title = name;
  item.row.style.setProperty("--depth", item.parents.length);
}

function groupRow(group, toggle) {
  group.count = element("small");
  group.button = element("button", { type: "button", onclick: toggle }, element("code", {}, group.name), " ", group.count);
  const cells = Array.from(group.members[0].row.cells, () => element("td"));
  cells[NAME].append(group.button);
  return element("tr", { className: "group" }, ...cells);
}

// A module stands for those of its layers that the search and the filters let through.
function summarise(group) {
  const matching = group.members.filter((layer) => layer.matches);
  const all = group.members.length;
  group.matches = matching.length > 0;
  group.count.textContent = matching.length < all ? `${matching.length} of ${all} layers` : `${all} layers`;
  group.button.setAttribute("aria-expanded", !group.folded);
  if (!group.row.cells[HARM]) return;
  const total = matching.reduce((sum, layer) => sum + (sortKey(layer, HARM) || 0), 0);
  group.row.cells[HARM].textContent = `${(Math.round(total * 10) / 10 + 0).toFixed(1).replace("-", "−")}%`;
}

// Gives the means to write a table's state as the fields of an address, and to show what such fields say.
function enhance(card) {
  const { id } = card.closest("[id]");
  const body = card.querySelector("tbody");
  const headings = [...card.querySelectorAll("th")];
  const controls = card.querySelector(".controls");
  const [search, kind, show, foldAll, counter] = controls.children;
  const noHits = card.querySelector(".no-hits");
  const layers = [...body.rows].map((row) => {
    const name = row.querySelector("summary code").textContent;
    const words = [row.querySelector("summary"), row.cells[KIND], row.cells[KIND + 1]];
    const text = words.map((node) => node.textContent).join(" ").toLowerCase();
    return { row, text, panel: row.querySelector("details"), path: name.replace(/[:#].*/, "").split(".", 12) };
  });
  const tree = groupByModule(layers, 0, []);
  const groups = tree.filter((item) => item.members);
  // The number of the column that sorts, from 1 and negative for descending; 0 is the order of execution.
  let sort = 0, arranged;

  function arrange() {
    const [column, sign] = [Math.abs(sort) - 1, Math.sign(sort)];
    const compare = column < FIRST_FIGURE ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => (a > b) - (a < b);
    const keyed = sort ? layers.map((layer) => [sortKey(layer, column), layer]) : [];
    // Layers without the figure go last, in either direction.
    keyed.sort(([a], [b]) => Number.isNaN(a) - Number.isNaN(b) || sign * compare(a, b));
    body.replaceChildren();
    for (const item of sort ? keyed.map(([, layer]) => layer) : tree) body.append(item.row);
    card.classList.toggle("tree", !sort);
    headings.forEach((heading, at) => (heading.ariaSort = at !== column ? null : sign > 0 ? "ascending" : "descending"));
    arranged = sort;
  }

  function refresh() {
    if (arranged !== sort) arrange();
    const words = search.value.toLowerCase().split(/\s+/);
    for (const layer of layers) {
      const isOfKind = !kind.value || layer.row.cells[KIND].textContent === kind.value;
      layer.matches = isOfKind && layer.row.matches(show.selectedOptions[0]?.dataset.rows ?? "*") && words.every((word) => layer.text.includes(word));
    }
    groups.forEach(summarise);
    for (const item of tree) item.row.hidden = !item.matches || (!sort && item.parents.some((group) => group.folded));
    const hits = layers.filter((layer) => layer.matches).length;
    // A sorted list has no modules to fold, so the button leads back to them.
    foldAll.hidden = !sort && !groups.length;
    foldAll.textContent = sort ? "Reset the order" : groups.some((group) => group.folded) ? "Unfold all" : "Fold all";
    counter.value = `${hits} of ${layers.length} layers`;
    noHits.hidden = hits > 0 || !layers.length;
  }

  function change(newSort, chosen = [], folded = false) {
    sort = newSort;
    for (const group of chosen) group.folded = folded;
    refresh();
    writeAddress(id);
  }

  for (const group of groups) group.row = groupRow(group, () => change(0, [group], !group.folded));
  tree.forEach(shorten);
  headings.forEach((heading, column) => {
    // Worst first, then the reverse, then the order of execution again.
    const worstFirst = (column + 1) * (column === HARM ? -1 : 1);
    const onclick = () => {
      change(sort === worstFirst ? -worstFirst : sort === -worstFirst ? 0 : worstFirst);
      if (controls.getBoundingClientRect().top < 0) controls.scrollIntoView();
    };
    heading.append(element("button", { type: "button", onclick }, ...heading.childNodes));
  });
  search.oninput = kind.onchange = show.onchange = () => change(sort, groups);
  foldAll.onclick = () => change(0, sort ? [] : groups, !groups.some((group) => group.folded));
  noHits.querySelector("button").onclick = () => {
    search.value = kind.value = show.value = "";
    change(sort, groups);
    search.focus();
  };
  // A row opens only after its click has been handled.
  body.onclick = ({ target }) => target.closest("summary") && setTimeout(writeAddress, 0, id);
  // To the browser, what lies under the sticky headings is in view.
  body.addEventListener("focusin", ({ target }) => {
    const covered = headings[NAME].getBoundingClientRect().bottom - target.closest("tr").getBoundingClientRect().top;
    if (covered > 1 && target.matches(":focus-visible")) scrollBy(0, -covered);
  });
  controls.hidden = false;

  const places = (items, test) => items.flatMap((item, at) => (test(item) ? [at] : [])).join(".");
  return {
    fields() {
      const [folded, open] = [places(groups, (group) => group.folded), places(layers, (layer) => layer.panel.open)];
      const all = { search: search.value, kind: kind.value, show: show.value, sort, folded, open };
      return Object.entries(all).flatMap(([key, value]) => (value ? [[card.dataset.prefix + key, value]] : []));
    },
    restore(fields, target) {
      const field = (key) => fields.get(card.dataset.prefix + key) ?? "";
      const [folded, open] = ["folded", "open"].map((key) => new Set(field(key).split(".")));
      [search.value, kind.value, show.value] = ["search", "kind", "show"].map(field);
      sort = headings[Math.abs(field("sort")) - 1] ? Number(field("sort")) : 0;
      groups.forEach((group, at) => (group.folded = folded.has(`${at}`)));
      layers.forEach((layer, at) => (layer.panel.open = open.has(`${at}`) || layer.row === target));
      refresh();
    },
  };
}

// Where dots overlap, the last one drawn would take every click. So the plot takes them, for the nearest.
function favourNearestDot(plot) {
  const dots = [...plot.querySelectorAll("a circle")];
  function nearest({ clientX, clientY }) {
    const { left, top, width, height } = plot.getBoundingClientRect();
    const part = (dot, axis) => parseFloat(dot.getAttribute(axis)) / 100;
    const distances = dots.map((dot) => Math.hypot(left + part(dot, "cx") * width - clientX, top + part(dot, "cy") * height - clientY));
    return dots[distances.indexOf(Math.min(REACH_PX, ...distances))]?.parentNode;
  }
  const frame = plot.parentNode;
  frame.onpointermove = frame.onpointerleave = (event) => {
    const link = nearest(event);
    plot.querySelector(".near")?.classList.remove("near");
    link?.classList.add("near");
    frame.title = link?.textContent ?? "";
  };
  frame.addEventListener("click", (event) => {
    if (!event.target.closest("a")) nearest(event)?.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true }));
  });
  plot.style.pointerEvents = "none";
}

function addCopyButton(block) {
  const button = element("button", { type: "button", className: "copy", ariaLive: "polite" }, "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(block.textContent.trimEnd());
      button.textContent = "Copied";
    } catch {
      // A page served over plain HTTP has no clipboard, and a frame may be refused it.
      getSelection().selectAllChildren(block);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
  const frame = element("div", { className: "code" });
  block.replaceWith(frame);
  frame.append(block, button);
}

// The address says all that the tables show: `#layer-NAME` is one open layer, and `#layers?search=…` any other
// view. So a reload and Back find the page as it was, and the browser itself restores the position.
function replaceAddress(hash) {
  try {
    history.replaceState("visited", "", hash);
  } catch {
    // Safari refuses when asked too often, and so does a notebook's frame.
  }
}

function writeAddress(id) {
  replaceAddress(`#${id}?${new URLSearchParams(tables.flatMap((table) => table.fields()))}`);
}

function readAddress(hash, isVisited) {
  const [id, fields] = hash.slice(1).split("?");
  const target = document.getElementById(id);
  for (const table of tables) table.restore(new URLSearchParams(fields), target);
  target?.closest(".backend")?.setAttribute("open", "");
  if (isVisited) return;
  target?.scrollIntoView();
  replaceAddress();
}

const tables = [...document.querySelectorAll(".layers")].map(enhance);
document.querySelectorAll(".plot > svg").forEach(favourNearestDot);
for (const name of document.querySelectorAll("span.label, .ends code, a > code")) {
  name.replaceChildren(...breakable(name.textContent));
}
document.querySelectorAll("pre").forEach(addCopyButton);
// A page that was taken out of its model's folder has no index above it.
for (const link of document.querySelectorAll("[data-folder]")) link.hidden = location.pathname.split("/").at(-2) !== link.dataset.folder;
addEventListener("beforeprint", () => document.querySelectorAll(".backend").forEach((fold) => (fold.open = true)));
addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  // Back to an address that is an element's id would scroll to that element, and not to the link.
  if (link && location.hash) writeAddress(location.hash.slice(1).split("?")[0]);
  // In a notebook's frame, following the link would load the notebook's own address.
  if (!link || location.protocol !== "about:") return;
  event.preventDefault();
  readAddress(link.getAttribute("href"), false);
});
addEventListener("popstate", () => readAddress(location.hash, history.state));
readAddress(location.hash, history.state);
