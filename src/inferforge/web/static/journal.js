// Counts what is ticked. Enter on a tick compares, where the form's own default is to search.
const form = document.getElementById("journal"), compare = document.getElementById("compare");

function count() {
  const ticked = form.querySelectorAll("[name=r]:checked").length;
  compare.textContent = ticked ? `Compare ${ticked} ticked` : "Tick results to compare";
  compare.disabled = !ticked;
  compare.classList.toggle("primary", ticked > 0);
}

if (compare) {
  form.addEventListener("change", count);
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.target.name !== "r") return;
    event.preventDefault();
    compare.click();
  });
  addEventListener("pageshow", count);
  count();
}
