// Getting a kernel out of the dashboard: its bundle, and programs that call it.
import { h } from "./dom.js";
import { tensorType } from "./format.js";
import { download } from "./transfers.js";
import { isModel, noun } from "./widgets.js";

const NUMPY_TYPES = { f: "np.float", i: "np.int", u: "np.uint", bf: "ml_dtypes.bfloat", bool: "np.bool_" };
const RESERVED = ["np", "ml_dtypes", "tilewright", "kernel"];

const bundleName = ({ name, id }) => `${name.replace(/\W/g, "_").slice(0, 80)}-${id}.zip`;

/** `path` is that of the kernel, or of a job, whose bundle has the job's names. */
export const downloadButton = (path, kernel) =>
  h("button.primary", { onclick: () => download(`${path}/bundle`, bundleName(kernel)) }, `Download ${noun(kernel)}`);

/** A model's names are any text. In quotes, with nothing but ASCII, they are safe in Python and in a C comment. */
const quoted = (name) => `"${Array.from(name, (c) => (/[\w .:/-]/.test(c) ? c : escaped(c))).join("")}"`;
const escaped = (character) => `\\U${character.codePointAt(0).toString(16).padStart(8, "0")}`;

const OPERATORS = {
  "+": (a, b) => a + b,
  "*": (a, b) => a * b,
  "//": (a, b) => (b ? Math.floor(a / b) : 0),
  "%": (a, b) => (b ? a - Math.floor(a / b) * b : 0),
  min: Math.min,
  max: Math.max,
};

/** A manifest whose tensors have the shapes of the largest call. */
function atGreatest(manifest) {
  const value = (part) => {
    if (!Array.isArray(part)) return part;
    return part[0] === "size" ? manifest.sizes[part[1]].max : OPERATORS[part[0]](value(part[1]), value(part[2]));
  };
  const fixed = ({ shape, layout, ...tensor }) => ({
    ...tensor,
    shape: shape.map(value),
    layout: layout && { ...layout, block_shape: layout.block_shape.map(value), table_shape: layout.table_shape.map(value) },
  });
  return { ...manifest, inputs: manifest.inputs.map(fixed), outputs: manifest.outputs.map(fixed) };
}

function ones({ dtype, shape }) {
  const type = dtype.replace(/^[a-z]+/, (kind) => NUMPY_TYPES[kind]);
  return `np.ones((${shape.join(", ")}${shape.length === 1 ? "," : ""}), ${type})`;
}

/** A kernel whose sizes vary needs its `manifest`, which has the formulas of its shapes. */
export function pythonUsage(record, manifest) {
  const greatest = manifest && atGreatest(manifest).inputs;
  const inputs = record.inputs.map((tensor, i) => ({ ...tensor, shape: greatest?.[i].shape ?? tensor.shape }));
  const kernel = { ...record, inputs, unshown: unshownSizes(manifest) };
  return [
    ...(kernel.inputs.some((tensor) => tensor.dtype === "bf16") ? ["import ml_dtypes"] : []),
    "import numpy as np",
    "import tilewright",
    "",
    ...(manifest?.sizes ?? []).map(({ name, min, max }) => `# ${quoted(name)} may be anything from ${min} to ${max}.`),
    ...(isModel(kernel) ? modelCall(kernel) : kernelCall(kernel)),
  ].join("\n");
}

/** The arguments that give the sizes which are no input's axis. */
function unshownSizes(manifest) {
  const axes = manifest?.inputs.flatMap(({ shape }) => shape.map(String));
  const missing = (manifest?.sizes ?? []).filter((_, position) => !axes.includes(`size,${position}`));
  return missing.length ? [`**{${missing.map(({ name, max }) => `${quoted(name)}: ${max}`).join(", ")}}`] : [];
}

const modelCall = (model) => [
  "inputs = {",
  ...model.inputs.map((tensor) => `    ${quoted(tensor.name)}: ${ones(tensor)},`),
  "}",
  "",
  `model = tilewright.load("${bundleName(model)}")`,
  `outputs = model(${["inputs", ...model.unshown].join(", ")})  # by name: ${model.outputs.map(({ name }) => quoted(name)).join(", ")}`,
];

function kernelCall(kernel) {
  const variable = ({ name }) => (RESERVED.includes(name) ? `${name}_` : name);
  const list = (tensors) => tensors.map(variable).join(", ");
  const bound = kernel.inputs.filter((tensor) => tensor.const).map((tensor) => `${tensor.name}=${variable(tensor)}`);
  const given = kernel.inputs.filter((tensor) => !tensor.const).map(variable);
  return [
    ...kernel.inputs.map((tensor) => `${variable(tensor)} = ${ones(tensor)}`),
    "",
    `kernel = tilewright.load("${bundleName(kernel)}")`,
    ...(bound.length ? [`kernel = kernel.bind(${bound.join(", ")})  # repacks once`] : []),
    `${list(kernel.outputs)} = kernel(${[...given, ...kernel.unshown].join(", ")})`,
  ];
}

export function cUsage(described) {
  const manifest = atGreatest(described);
  const sizes = manifest.sizes?.map(({ max }) => max).join(", ");
  const { symbol, inputs, outputs, header, runtime, weights, packed_bytes, workspace_bytes, alignment } = manifest;
  const tensors = [...inputs, ...outputs];
  const product = (sizes) => sizes.reduce((a, b) => a * b, 1);
  const inBlocks = (tensor) => tensor.layout?.table.length > 0;
  const argument = (tensor) => {
    const amount = `${product(tensor.layout?.block_shape ?? tensor.shape)}, ${(tensor.dtype.match(/\d+/) ?? 8) / 8}`;
    const memory = inBlocks(tensor) ? `blocks(${product(tensor.layout.table_shape)}, ${amount})` : `calloc(${amount})`;
    return `        ${memory}, // ${weights ? quoted(tensor.name) : tensor.name}: ${tensorType(tensor)}${tensor.layout ? `, laid out as ${header} says` : ""}`;
  };
  const aligned = (bytes) => `aligned_alloc(${alignment}, ${Math.max(1, Math.ceil(bytes / alignment)) * alignment})`;
  const consts = inputs.flatMap((tensor, position) => (tensor.const ? [`args[${position}]`] : []));
  const blocks = `static void **blocks(size_t count, size_t elements, size_t size) {
    void **table = calloc(count, sizeof *table);
    for (size_t i = 0; i < count; i++) table[i] = calloc(elements, size);
    return table;
}

`;
  const size = weights && inputs.at(-1).shape[0];
  const reading = `    FILE *file = fopen("${weights}", "rb");
    if (!file || fread(args[${inputs.length - 1}], 1, ${size}, file) != ${size}) return 1;
    fclose(file);
`;
  return `${weights ? "#include <stdio.h>\n" : ""}#include <stdlib.h>
#include "${header}"
#include "${runtime.header}"

${tensors.some(inBlocks) ? blocks : ""}int main(void) {
    void *args[] = {
${tensors.map(argument).join("\n")}
    };
${weights ? reading : ""}    const void *consts[] = {${consts.join(", ") || "NULL"}};
    void *packed = ${aligned(packed_bytes)};
    void *workspace = ${aligned(workspace_bytes)};

    ${symbol}_prepare(consts, packed); // once
    ${sizes ? `return ${symbol}_run_sized(args, ${sizes}` : `${symbol}_run(args`}, packed, workspace, tw_pool_run);
}`;
}

export const cCommands = (kernel, { source, runtime }) => `unzip ${bundleName(kernel)}
cc -O2 -march=native -ffp-contract=fast -fno-math-errno \\
  main.c ${source}${isModel(kernel) ? " kernels/*.c" : ""} ${runtime.source} -lm -pthread`;
