// What the plots and the viewer share. Text reaches the page only as text nodes: its policy refuses anything else.

const byId = (id) => document.getElementById(id);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function button(pressed, onClick, ...children) {
  const element = make("button", "", ...children);
  element.ariaPressed = pressed;
  element.addEventListener("click", onClick);
  return element;
}

// The address belongs to the episode viewer, so a link within the page moves the focus and leaves the address alone.
for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    const target = byId(link.hash.slice(1));
    target.tabIndex = -1;
    (target.closest("section") ?? target).scrollIntoView();
    (target.querySelector(':scope > [aria-pressed="true"]') ?? target).focus();
  });
}
