// The part of the form for a new job that takes an ONNX model.
import { h } from "../lib/dom.js";
import { FieldError } from "../lib/draft.js";
import { field } from "../lib/widgets.js";

const choices = (none, ...values) => [h("option", { value: "" }, none), values.map((value) => h("option", { value }, value))];

/** `control` makes a field that is kept in the draft. Files cannot be kept there, so they live in this element. */
export function modelFields(control, changed) {
  const model = h("input", { type: "file", name: "model", accept: ".onnx", oninput: changed });
  const data = h("input", { type: "file", multiple: true, oninput: changed });
  const element = h(
    ".fields",
    field("ONNX file", model),
    field("External data", data, "Only if the model keeps its weights in files beside it."),
    field("Weights", control("select", "weights", {}, choices("As they are", "bf16", "int8", "int4"))),
    field("Precision of products", control("select", "precision", {}, choices("As it is", "bf16", "tf32"))),
    h(".span", field("State", control("input.mono", "state"), "For a decoder, such as present.*=past_key_values.*")),
  );

  function form(options) {
    if (!model.files.length) throw new FieldError("model", "Choose an ONNX file.");
    const parts = new FormData();
    parts.append("options", JSON.stringify(options));
    parts.append("model", model.files[0]);
    for (const file of data.files) parts.append("data", file);
    return parts;
  }

  return { element, form };
}
