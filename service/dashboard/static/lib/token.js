// The bearer token: kept for the tab, or for the browser if the user says so.

const dialog = document.getElementById("token-dialog");
const form = dialog.querySelector("form");
const forgetButton = document.getElementById("forget-token");
let asking;

export const token = () => sessionStorage.getItem("token") ?? localStorage.getItem("token");

function forget() {
  sessionStorage.removeItem("token");
  localStorage.removeItem("token");
}

/** Resolves once a token has been entered. Every request that waits shares one dialog. */
export function askForToken(refusal) {
  asking ??= new Promise((resolve) => {
    form.querySelector(".fault").textContent = token() ? `Refused: ${refusal}.` : "";
    forget();
    form.onsubmit = (event) => {
      event.preventDefault();
      (form.remember.checked ? localStorage : sessionStorage).setItem("token", form.token.value.trim());
      form.token.value = "";
      forgetButton.hidden = false;
      asking = undefined;
      dialog.close();
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

dialog.onclose = () => asking && dialog.showModal(); // nothing can be shown without a token
forgetButton.hidden = !token();
forgetButton.onclick = () => {
  forget();
  location.reload();
};
