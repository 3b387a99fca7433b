// The tree of frames behind a flame graph: as recorded, inverted, or beside that of another recording.

/** @typedef {{metric: string, unit: "ns" | "bytes" | "count", names: string[], frames: [number, number, number][]}} Flame */
/** `other` is the weight of the same path in the other recording.
 * @typedef {{name: string, weight: number, other?: number, left: number, depth: number, parent?: Frame, children: Frame[]}} Frame */

/** An inverted tree has no branch of less than this share. */
const LIGHTEST_INVERTED = 1e-4;

/** @returns {Frame} */
const newRoot = () => ({ name: "all", weight: 0, left: 0, depth: 0, children: [] });

/** @param {Frame} parent @param {string} name @param {number} weight @returns {Frame} */
function addChild(parent, name, weight) {
  const sibling = parent.children.at(-1);
  const left = sibling ? sibling.left + sibling.weight : parent.left;
  parent.children.push({ name, weight, left, depth: parent.depth + 1, parent, children: [] });
  if (!parent.parent) parent.weight += weight;
  return parent.children[parent.children.length - 1];
}

/** The root comes first, and each frame before its callees. @param {Flame} flame */
function framesAsRecorded(flame) {
  const all = [newRoot()];
  const path = [...all];
  for (const [depth, name, weight] of flame.frames)
    all.push((path[depth + 1] = addChild(path[depth], flame.names[name], weight)));
  return all;
}

/** Each function's own weight comes first, with its callers under it. @param {Frame[]} frames */
function inverted(frames) {
  const own = (/** @type {Frame} */ frame) => frame.children.reduce((left, child) => left - child.weight, frame.weight);
  /** @type {[Frame, [Frame, number][]][]} A new frame, and the old ones that stand under it with their weights. */
  const open = [[newRoot(), frames.slice(1).flatMap((frame) => (own(frame) > 0 ? [[frame, own(frame)]] : []))]];
  const all = [];
  for (let next; (next = open.pop()); ) {
    const [parent, callers] = next;
    all.push(parent);
    const groups = [...Map.groupBy(callers, ([frame]) => frame.name)]
      .map(([name, members]) => ({ name, members, weight: members.reduce((sum, member) => sum + member[1], 0) }))
      .filter(({ weight }) => weight >= LIGHTEST_INVERTED * frames[0].weight)
      .sort((a, b) => b.weight - a.weight)
      .map(({ name, members, weight }) => ({ child: addChild(parent, name, weight), members }));
    for (const { child, members } of groups.reverse())
      open.push([child, members.flatMap(([{ parent }, weight]) => (parent?.parent ? [[parent, weight]] : []))]);
  }
  all[0].weight = frames[0].weight;
  return all;
}

/** @param {Flame} flame @param {boolean} isInverted @param {Flame | null} [other] Null if it lacks the metric. */
export function framesOf(flame, isInverted, other) {
  const frames = isInverted ? inverted(framesAsRecorded(flame)) : framesAsRecorded(flame);
  if (other === undefined) return frames;
  const root = other ? framesOf(other, isInverted)[0] : newRoot();
  /** @type {Map<Frame | undefined, Map<string, Frame[]>>} The other recording's frames under each of these, by name. */
  const callees = new Map([[undefined, new Map([[root.name, [root]]])]]);
  for (const frame of frames) {
    const twins = callees.get(frame.parent)?.get(frame.name) ?? [];
    frame.other = twins.reduce((sum, twin) => sum + twin.weight, 0);
    callees.set(
      frame,
      Map.groupBy(
        twins.flatMap((twin) => twin.children),
        (child) => child.name,
      ),
    );
  }
  return frames;
}
