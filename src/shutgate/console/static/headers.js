// What goes with every request to the console, and never into an address.
"use strict";

function privateHeaders() {
  const held = new URLSearchParams(location.search).get("held");
  return {
    "console-key": localStorage.consoleKey,
    "console-value": encodeURIComponent(sessionStorage.getItem(`value ${held}`) ?? ""),
  };
}
