// The placement: a strip with every node's device, and a drawing of one stretch of the graph.

const STRETCH = 60, OUTSIDE = -1, MAX_ENDS = 12, STRIP_COLUMNS = 1200, COLOURS = 8;

// The host is grey, and the other devices take turns at the colours.
const deviceClass = (name) => {
  const place = data.plan.devices.indexOf(name);
  return place ? `device-${1 + ((place - 1) % COLOURS)}` : "device-0";
};

// The boxes of the nodes from `first` up to `end`, each after all that it reads.
function stretchBoxes(first, end) {
  const { nodes, flows, transfers, misfits, devices } = data.plan;
  const boxes = [], places = new Map(), inside = (node) => first <= node && node < end;
  const add = (key, box) => places.set(key, boxes.push({ lines: [], reads: [], ...box }) - 1).get(key);
  const deviceOf = (node) => (node === OUTSIDE ? devices[0] : nodes[node][2]);
  const border = (title, line, node) => ({ kind: `value ${deviceClass(deviceOf(node))}`, title, lines: [line] });

  // The box that gives a tensor to a device: its node, a border of the stretch, or a transfer.
  function giver(flow, device) {
    const [tensor, producer, , moved] = flow, from = deviceOf(producer), key = `${device} ${tensor}`;
    if (device === from && inside(producer)) return places.get(producer);
    if (places.has(key)) return places.get(key);
    if (device === from) {
      const origin = producer === OUTSIDE ? "input" : `from node ${producer + 1}`;
      return add(key, { ...border(tensor, origin, producer), goesTo: producer });
    }
    const [, , , bytes, time] = transfers[moved], reads = [giver(flow, from)];
    const about = `${tensor} goes from ${from} to ${device}: ${bytes} bytes, ${time}`;
    return add(key, { kind: "transfer", title: `${from} → ${device}`, lines: [`${bytes} B, ${time}`], reads, about });
  }

  const read = new Map(), leaving = [];
  for (const flow of flows) {
    const [, producer, readers] = flow;
    for (const node of readers.filter(inside)) read.get(node)?.push(flow) ?? read.set(node, [flow]);
    if (inside(producer) && !readers.every(inside)) leaving.push(flow);
  }
  for (let node = first; node < end; node++) {
    const [name, op, device] = nodes[node], all = read.get(node) ?? [];
    const far = all.filter(([, producer]) => !inside(producer)), hidden = new Set(far.slice(MAX_ENDS));
    const reads = all.filter((flow) => !hidden.has(flow)).map((flow) => giver(flow, device));
    const kind = `node ${deviceClass(device)}${misfits.includes(node) ? " misfit" : ""}`;
    const lines = hidden.size ? [name, `and ${hidden.size} more inputs`] : [name];
    add(node, { kind, title: op, lines, reads, node, about: `${name} is on ${device}: ${nodes[node].at(-1)}` });
  }
  for (const flow of leaving.slice(0, STRETCH)) {
    const [tensor, , readers] = flow, later = readers.find((node) => node >= end);
    if (later !== undefined) {
      const reads = [giver(flow, deviceOf(later))];
      add(flow, { ...border(tensor, `to node ${later + 1}`, later), reads, goesTo: later });
    }
    if (readers.includes(OUTSIDE)) add(flow, { ...border(tensor, "output", OUTSIDE), reads: [giver(flow, devices[0])] });
  }
  return boxes;
}

// A column for each node or, on a large graph, for several: then it is shared out by their devices.
function drawStrip() {
  const { nodes, devices } = data.plan, each = Math.ceil(nodes.length / STRIP_COLUMNS);
  const paths = new Map(devices.map((name) => [name, ""]));
  for (let left = 0; left < nodes.length; left += each) {
    const column = nodes.slice(left, left + each);
    let top = 0;
    for (const name of devices) {
      const share = column.filter((node) => node[2] === name).length / column.length;
      if (share) paths.set(name, `${paths.get(name)}M${left},${top}h${column.length}v${share}h${-column.length}z`);
      top += share;
    }
  }
  const bands = devices.map((name) => shape("path", { class: deviceClass(name), d: paths.get(name) }));
  const frame = shape("rect", { id: "strip-frame", y: 0, height: 1 });
  const strip = shape("svg", { viewBox: `0 0 ${nodes.length} 1`, preserveAspectRatio: "none" }, ...bands, frame);
  strip.onclick = ({ clientX }) => {
    const { left, width } = strip.getBoundingClientRect();
    showNode(Math.min(nodes.length - 1, Math.max(0, Math.floor((nodes.length * (clientX - left)) / width))));
  };
  byId("strip").append(strip);
}

let stretchStart = 0;

function showStretch(wanted, chosen) {
  const count = data.plan.nodes.length;
  const first = (stretchStart = Math.max(0, Math.min(wanted, count - STRETCH)));
  const end = Math.min(count, first + STRETCH), frame = byId("graph"), boxes = stretchBoxes(first, end);
  const drawn = draw(frame, boxes);
  const choose = (index) => {
    drawn.forEach((each, at) => each.classList.toggle("chosen", at === index));
    byId("graph-about").textContent = boxes[index]?.about ?? "Click a node to see why it is there.";
  };
  boxes.forEach((box, index) => (drawn[index].onclick = () => (box.goesTo >= 0 ? showNode(box.goesTo) : choose(index))));
  const index = boxes.findIndex((box) => box.node !== undefined && box.node === chosen);
  choose(index);
  const middle = (rectangle) => [rectangle.x + rectangle.width / 2, rectangle.y + rectangle.height / 2];
  const [to, from] = [drawn[Math.max(0, index)], frame].map((each) => middle(each.getBoundingClientRect()));
  frame.scrollBy(to[0] - from[0], index < 0 ? -frame.scrollTop : to[1] - from[1]);
  byId("graph-range").textContent = `nodes ${first + 1} to ${end} of ${count}`;
  byId("graph-previous").disabled = first === 0;
  byId("graph-next").disabled = end === count;
  byId("strip-frame").setAttribute("x", first);
  byId("strip-frame").setAttribute("width", end - first);
}

const showNode = (node) => showStretch(node - STRETCH / 2, node);

if (data.plan?.nodes.length) {
  const legend = data.plan.devices.map((name) => Object.assign(element("span", name), { className: deviceClass(name) }));
  byId("legend").prepend(...legend);
  drawStrip();
  byId("graph-previous").onclick = () => showStretch(stretchStart - STRETCH);
  byId("graph-next").onclick = () => showStretch(stretchStart + STRETCH);
  byId("graph-search").oninput = ({ target }) => {
    const wanted = target.value.trim().toLowerCase(), names = data.plan.nodes.map(([name]) => name.toLowerCase());
    const found = names.includes(wanted) ? names.indexOf(wanted) : names.findIndex((name) => name.includes(wanted));
    if (found < 0) byId("graph-about").textContent = "No node has such a name.";
    else if (wanted) showNode(found);
  };
  showStretch(0);
  for (const id of ["nodes", "transfers"]) if (data.plan[id].length) fillTable(byId(id), data.plan[id]);
}
