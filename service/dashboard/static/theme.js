// Not a module, so that it runs before the first paint.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "auto";

addEventListener("DOMContentLoaded", () => {
  const announce = () => dispatchEvent(new Event("themechange"));
  const choice = document.getElementById("theme");
  choice.value = document.documentElement.dataset.theme;
  choice.onchange = () => {
    localStorage.setItem("theme", choice.value);
    document.documentElement.dataset.theme = choice.value;
    announce();
  };
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", announce);
});
