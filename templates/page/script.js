"use strict";

const NAME = 0, KIND = 1, FIRST_FIGURE = 3, SHARE = 6;
const LONG_PATH = 9;
const CROWDED_PX = 30;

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

// Under its module's row a name need not repeat a long path.
function shorten(item) {
  const code = item.row.querySelector("code");
  const name = code.textContent;
  const module = item.parents.at(-1)?.name ?? "";
  const hidden = module.length > LONG_PATH && module.length < name.length ? module.length : 0;
  const path = element("span", { className: "path" }, ...breakable(name.slice(0, hidden)));
  code.replaceChildren(path, ...breakable(name.slice(hidden)));
  code.title = name;
}

function groupRow(group, toggle) {
  group.count = element("small");
  group.button = element("button", { type: "button", onclick: toggle }, element("code", {}, group.name), " ", group.count);
  const cells = Array.from({ length: SHARE + 1 }, () => element("td"));
  cells[NAME].append(group.button);
  return element("tr", { className: "group" }, ...cells);
}

// A module stands for those of its layers that the search and the filters let through.
function summarise(group) {
  const matching = group.members.filter((layer) => layer.matches);
  const total = matching.reduce((sum, layer) => sum + (layer.share || 0), 0);
  const all = group.members.length;
  group.matches = matching.length > 0;
  group.count.textContent = matching.length < all ? `${matching.length} of ${all} layers` : `${all} layers`;
  group.row.cells[SHARE].textContent = `${(Math.round(total * 10) / 10 + 0).toFixed(1).replace("-", "−")}%`;
  group.button.setAttribute("aria-expanded", !group.folded);
}

// Each table's search, filters, order and folds go with the history entry, so Back and a reload find them again.
const tables = [];
function remember() {
  try {
    history.replaceState({ tables: tables.map((state) => state()) }, "");
  } catch {
    // Safari refuses when asked too often, and so may a notebook's frame.
  }
}

function enhance(card, index) {
  const body = card.querySelector("tbody");
  const headings = [...card.querySelectorAll("th")];
  const controls = card.querySelector(".controls");
  const [search, kind, show, foldAll, counter] = controls.children;
  const clear = element("button", { type: "button" }, "Show all layers");
  const noHits = element("p", { className: "no-hits" }, "No layer matches. ", clear);
  const layers = [...body.rows].map((row) => {
    const name = row.querySelector("summary code").textContent;
    const words = [row.querySelector("summary"), row.cells[KIND], row.cells[KIND + 1]];
    const text = words.map((node) => node.textContent).join(" ").toLowerCase();
    return { row, text, share: sortKey({ row }, SHARE), path: name.replace(/[:#].*/, "").split(".", 12) };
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
    groups.forEach(summarise);
    for (const item of tree) {
      item.row.hidden = !item.matches || (order ? Boolean(item.members) : item.parents.some((group) => group.folded));
    }
    const hits = layers.filter((layer) => layer.matches).length;
    // A sorted list has no modules to fold, so the button leads back to them.
    foldAll.hidden = !order && !groups.length;
    foldAll.textContent = order ? "Reset the order" : groups.some((group) => group.folded) ? "Unfold all" : "Fold all";
    counter.value = `${hits} of ${layers.length} layers`;
    noHits.hidden = hits > 0 || !layers.length;
    remember();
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
    if (controls.getBoundingClientRect().top < 0) controls.scrollIntoView();
  }

  function showAll() {
    [search.value, kind.value, show.value] = ["", "", "*"];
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
  foldAll.onclick = () => {
    if (!order) return fold(groups, !groups.some((group) => group.folded));
    order = null;
    arrange();
  };
  clear.onclick = () => {
    showAll();
    fold(groups, false);
    search.focus();
  };
  card.addEventListener("reveal", ({ target }) => {
    const layer = layers.find((candidate) => candidate.row === target);
    if (!layer.matches) showAll();
    fold(layer.parents, false);
  });
  // To the browser, what lies under the sticky headings is in view.
  body.addEventListener("focusin", ({ target }) => {
    const covered = headings[NAME].getBoundingClientRect().bottom - target.closest("tr").getBoundingClientRect().top;
    if (covered > 1 && target.matches(":focus-visible")) scrollBy(0, -covered);
  });

  const saved = remembered?.tables?.[index];
  if (saved?.folded.length === groups.length) {
    ({ search: search.value, kind: kind.value, show: show.value, order } = saved);
    kind.selectedIndex = Math.max(kind.selectedIndex, 0);
    groups.forEach((group, at) => (group.folded = saved.folded[at]));
  }
  tables.push(() => {
    return { search: search.value, kind: kind.value, show: show.value, order, folded: groups.map((group) => group.folded) };
  });
  card.append(noHits);
  controls.hidden = false;
  arrange();
}

// Where dots overlap, the last one drawn would take every click. Those near the pointer give way to the nearest.
function favourNearestDot(plot) {
  const dots = [...plot.querySelectorAll("a circle")].map((circle) => {
    const [x, y] = ["cx", "cy"].map((axis) => parseFloat(circle.getAttribute(axis)) / 100);
    return { link: circle.parentNode, x, y };
  });
  plot.onpointermove = plot.onpointerdown = ({ clientX, clientY }) => {
    const { left, top, width, height } = plot.getBoundingClientRect();
    const distances = dots.map(({ x, y }) => Math.hypot(left + x * width - clientX, top + y * height - clientY));
    const nearest = distances.indexOf(Math.min(...distances));
    dots.forEach(({ link }, at) => link.classList.toggle("shy", at !== nearest && distances[at] < CROWDED_PX));
  };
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

function reveal(target) {
  for (let node = target; (node = node.parentElement.closest("details")); ) node.open = true;
  if (target.matches(".layers tr")) {
    target.dispatchEvent(new Event("reveal", { bubbles: true }));
    target.querySelector("details").open = true;
    target.querySelector("summary").focus({ preventScroll: true });
  }
  target.scrollIntoView();
}

// The link that was followed from each address, which gets the focus back after Back.
const followed = new Map();

function arrive() {
  const target = location.hash && document.getElementById(location.hash.slice(1));
  const isLayer = target && target.matches(".layers tr");
  // A layer moves whenever the table changes, so the browser's own record of the position would miss it.
  history.scrollRestoration = isLayer ? "manual" : "auto";
  const link = followed.get(location.hash);
  link?.focus({ preventScroll: true });
  if (isLayer && link) link.scrollIntoView({ block: "center" });
  else if (isLayer) reveal(target);
  followed.delete(location.hash);
  remember();
}

const remembered = history.state;
document.querySelectorAll(".layers").forEach(enhance);
document.querySelectorAll(".plot > svg").forEach(favourNearestDot);
for (const name of document.querySelectorAll("span.label, .ends code, a > code")) {
  name.replaceChildren(...breakable(name.textContent));
}
document.querySelectorAll("pre").forEach(addCopyButton);
addEventListener("hashchange", arrive);
addEventListener("beforeprint", () => document.querySelectorAll(".backend").forEach((fold) => (fold.open = true)));
addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  const address = link?.getAttribute("href");
  const target = link && document.getElementById(address.slice(1));
  // In a notebook's frame, following the link would load the notebook's own address.
  if (link && location.href.startsWith("about:")) event.preventDefault();
  if (!target) return;
  followed.delete(address);
  // Otherwise the page moves only once the address has changed, or Back would return to where it moved.
  if (event.defaultPrevented || address === location.hash) reveal(target);
  else if (target.matches(".layers tr")) followed.set(location.hash, link);
});
arrive();
