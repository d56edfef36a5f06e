// Makes part of the page equal to a newer copy, changing only what differs. Focus, scroll positions, typed text
// and open <details> then stay as they are. Elements are paired by id, and otherwise in order.

const isAlike = (one, other) => one.nodeName === other.nodeName && one.id === other.id;

function copyAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    else if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
  }
}

export function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    const selection = getSelection();
    if (selection.isCollapsed || !selection.containsNode(old, true)) old.data = fresh.data;
    return;
  }
  if (old.hasAttribute("data-still")) return;
  copyAttributes(old, fresh);
  const spare = [...old.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const index = spare.findIndex((each) => isAlike(each, child));
    if (index < 0) return child;
    const [kept] = spare.splice(index, 1);
    morph(kept, child);
    return kept;
  });
  for (const child of spare) child.remove();
  children.forEach((child, n) => {
    // Moving an element would take its focus and scroll position, so what stands before it moves instead.
    if (child.parentNode === old && child.nodeType === Node.ELEMENT_NODE) {
      while (old.childNodes[n] !== child) old.childNodes[n].remove();
    } else if (old.childNodes[n] !== child) old.insertBefore(child, old.childNodes[n] ?? null);
  });
}
