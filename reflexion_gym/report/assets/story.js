// The story of one task: what each arm was told, sent, did and heard back.

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function storyParts(grid, row, story, arm) {
  const tabs = element("div", "filters");
  tabs.append(...grid.arms.map((name, index) => button(() => go({ arm: name }, { replace: true }), `${name} `, cells(row.cells[index]))));
  press(tabs.children, tabs.children[arm]);
  const onlyOutcomes = "onlyOutcomes" in grid.root.dataset;
  const linkTo = (task) => taskLink({ run: grid.run, task, repeat: row.repeat || "", arm: grid.arms[arm] });
  return [
    onlyOutcomes && element("p", "muted", "This run was imported from another tool, so it has outcomes but no transcripts."),
    "uncounted" in row.tags &&
      element("p", "muted", "No figure counts this task yet. Figures stop at the first task that some arm has not finished."),
    story.opening && titled("inset", "Task", element("pre", "", story.opening.trim())),
    story.instructions && folded("Instructions", () => [element("pre", "", story.instructions)]),
    tabs,
    ...armStory(story.arms[arm], row.cells[arm], onlyOutcomes, linkTo),
  ].filter(Boolean);
}

function titled(className, title, content) {
  return element("div", className, element("h4", "", title), content);
}

// The content is made when it is first opened, since a long trial has thousands of messages.
function folded(title, content) {
  const node = element("details", "", element("summary", "", title));
  node.addEventListener("toggle", () => node.append(...content()), { once: true });
  return node;
}

function taskLink(place) {
  const link = Object.assign(element("a", "", `from ${place.task}`), { href: hashOf(place) });
  link.addEventListener("click", (event) => {
    event.preventDefault();
    go(place);
  });
  return link;
}

function note({ title, text, changes }) {
  const change = ([verb, item]) => element("p", `change ${verb.toLowerCase()}`, element("b", "", `${verb}: `), element("span", "", item));
  return titled("reflection", title, changes ? element("div", "", ...changes.map(change)) : element("p", "", text));
}

function armStory({ trials, error, counts, thrown_away }, letters, onlyOutcomes, linkTo) {
  const parts = trials.flatMap((trial, index) => [
    ...trial.notes.map(note),
    thrown_away.includes(index + 1) && element("p", "muted", "An attempt broke off here with an error, and a resume played it anew."),
    element(
      "article",
      "trial",
      heading(trial, index + 1, letters[index], counts === index + 1),
      ...(onlyOutcomes ? [] : trialParts(trial, index + 1, linkTo)),
    ),
    ...trial.closing.map(note),
  ]);
  if (error) parts.push(titled("inset", "Error", element("pre", "", error)));
  return parts.length ? parts : [element("p", "muted", "This arm has not played the task yet.")];
}

function heading(trial, number, letter, counts) {
  const facts = [
    trial.steps.length > 1 && `${trial.steps.length} steps`,
    trial.score > 0 && trial.score < 1 && `score ${trial.score.toFixed(2)}`,
    trial.tokens && `${trial.tokens.toLocaleString("en")} tokens`,
  ];
  const badge = element("span", `badge ${letter}`, CELLS[letter][1]);
  const chosen = counts && element("span", "badge counts", "the attempt that counts");
  return element("h3", "", `Trial ${number}`, badge, chosen, element("span", "muted small", facts.filter(Boolean).join(" · ")));
}

function trialParts(trial, number, linkTo) {
  const { memory, calls } = trial;
  return [
    ...(memory ? memoryParts(memory, linkTo) : []),
    ...(trial.code ? codeParts(trial, number) : [stepList(trial)]),
    trial.changes.length > 0 && titled("", "The changes to the files", diff(trial.changes)),
    calls?.length > 0 && folded(`The messages really sent, in ${calls.length} ${calls.length > 1 ? "calls" : "call"}`, () => callList(calls)),
    titled("feedback", "Feedback", element("pre", "", trial.feedback || "Passed.")),
    trial.truth && titled("truth", "The truth", element("pre", "", trial.truth)),
  ];
}

function memoryParts({ lines, since, origins }, linkTo) {
  const text = lines.filter((line) => line[0] !== "-").map((line) => line.slice(1));
  const withLinks = (line, index) => {
    const tasks = origins.filter(([end]) => end === index).flatMap(([, from]) => from);
    return [index > 0 && "\n", line, ...tasks.flatMap((task) => [" ", linkTo(task)])];
  };
  const changed = hasChanges(lines);
  const title = `The memory that it was given${since && !changed ? `, unchanged since ${since}` : ""}`;
  return [
    folded(title, () => [element("pre", "memory", ...(text.length ? text.flatMap(withLinks) : ["(none)"]))]),
    changed && folded(`How the memory changed since ${since}`, () => [diff(lines)]),
  ];
}

function stepList(trial) {
  const item = ({ trace, action, command, observation, problem }) =>
    element(
      "li",
      "",
      problem && element("span", "badge N", problem),
      trace && element("pre", "trace", trace),
      element("pre", "", action || "(no action)"),
      command && element("pre", "trace", `Read as: ${command}`),
      element("pre", "answer", observation),
    );
  return element("ol", "steps", ...trial.steps.map(item));
}

function hasChanges(lines) {
  return lines.some((line) => line[0] !== " ");
}

function diff(lines) {
  return element("pre", "code", ...lines.map((line) => element("span", { "+": "added", "-": "removed" }[line[0]], line)));
}

function codeParts(trial, number) {
  const title = number === 1 ? "Answer" : `${hasChanges(trial.code) ? "Changes" : "No change"} from trial ${number - 1}`;
  const whole = folded("The whole reply", () => [stepList(trial)]);
  whole.open = trial.steps.some((step) => step.problem);
  return [titled("", title, diff(trial.code)), whole];
}

// Each call is stored as its difference from an earlier one, as in evaluation/records/calls.py.
function wholeCalls(rows) {
  const calls = [];
  for (const row of rows) {
    const [base, kept, characters] = row.extends ?? [null, 0, 0];
    const earlier = calls[base]?.messages ?? [];
    const added = [...row.messages];
    if (characters) added[0] = { ...added[0], content: [...earlier[kept].content].slice(0, characters).join("") + added[0].content };
    calls.push({ ...row, messages: [...earlier.slice(0, kept), ...added], tools: row.tools ?? calls.at(-1)?.tools ?? [] });
  }
  return calls;
}

function callList(rows) {
  return wholeCalls(rows).map((call, index) => {
    const tools = (call.tool_calls ?? []).map((each) => each.name).join(", ");
    const title = `Call ${index + 1}, by the ${call.role}${tools && `, calls ${tools}`}${call.cut_off ? ", cut off" : ""}`;
    const node = folded(title, () => [
      ...(call.tools.length ? [folded("The tools offered", () => [element("pre", "", JSON.stringify(call.tools, null, 1))])] : []),
      ...call.messages.map((each) => message(each.role ?? each.type ?? "message", each)),
      message("reply", { content: call.reply, tool_calls: call.tool_calls }),
    ]);
    return Object.assign(node, { className: "call", open: rows.length === 1 });
  });
}

function message(title, sent) {
  const content = "content" in sent || sent.tool_calls ? (sent.content ?? "") : sent;
  const text = typeof content === "string" ? content : JSON.stringify(content, null, 1);
  const tools = (sent.tool_calls ?? []).map((each) => each.function ?? each).map((each) => `Tool call: ${each.name}(${each.arguments})`);
  return titled("", title, element("pre", "", [text, ...tools].filter(Boolean).join("\n")));
}
