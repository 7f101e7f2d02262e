// Getting a kernel out of the dashboard: its bundle, and programs that call it.
import { h, saveFile } from "./dom.js";
import { tensorType } from "./format.js";

const NUMPY_TYPES = { f: "np.float", i: "np.int", u: "np.uint", bf: "ml_dtypes.bfloat", bool: "np.bool_" };
const RESERVED = ["np", "ml_dtypes", "tilewright", "kernel"];

const bundleName = ({ name, id }) => `${name.replace(/\W/g, "_").slice(0, 80)}-${id}.zip`;

/** A link would not carry the token. */
export function downloadButton(api, kernel) {
  const onclick = async () => saveFile(await api.blob(`/kernels/${kernel.id}/bundle`), bundleName(kernel));
  return h("button.primary", { onclick }, "Download kernel");
}

export function pythonUsage(kernel) {
  const variable = ({ name }) => (RESERVED.includes(name) ? `${name}_` : name);
  const list = (tensors) => tensors.map(variable).join(", ");
  const array = (tensor) => {
    const type = tensor.dtype.replace(/^[a-z]+/, (kind) => NUMPY_TYPES[kind]);
    return `${variable(tensor)} = np.ones((${tensor.shape.join(", ")}${tensor.shape.length === 1 ? "," : ""}), ${type})`;
  };
  const bound = kernel.inputs.filter((tensor) => tensor.const).map((tensor) => `${tensor.name}=${variable(tensor)}`);
  return [
    ...(kernel.inputs.some((tensor) => tensor.dtype === "bf16") ? ["import ml_dtypes"] : []),
    "import numpy as np",
    "import tilewright",
    "",
    ...kernel.inputs.map(array),
    "",
    `kernel = tilewright.load("${bundleName(kernel)}")`,
    ...(bound.length ? [`kernel = kernel.bind(${bound.join(", ")})  # repacks once`] : []),
    `${list(kernel.outputs)} = kernel(${list(kernel.inputs.filter((tensor) => !tensor.const))})`,
  ].join("\n");
}

export function cUsage({ symbol, inputs, outputs, header, runtime, packed_bytes, workspace_bytes, alignment }) {
  const tensors = [...inputs, ...outputs];
  const product = (sizes) => sizes.reduce((a, b) => a * b, 1);
  const inBlocks = (tensor) => tensor.layout?.table.length > 0;
  const argument = (tensor) => {
    const sizes = `${product(tensor.layout?.block_shape ?? tensor.shape)}, ${(tensor.dtype.match(/\d+/) ?? 8) / 8}`;
    const memory = inBlocks(tensor) ? `blocks(${product(tensor.layout.table_shape)}, ${sizes})` : `calloc(${sizes})`;
    return `        ${memory}, // ${tensor.name}: ${tensorType(tensor)}${tensor.layout ? `, laid out as ${header} says` : ""}`;
  };
  const aligned = (bytes) => `aligned_alloc(${alignment}, ${Math.max(1, Math.ceil(bytes / alignment)) * alignment})`;
  const consts = inputs.flatMap((tensor, position) => (tensor.const ? [`args[${position}]`] : []));
  const blocks = `static void **blocks(size_t count, size_t elements, size_t size) {
    void **table = calloc(count, sizeof *table);
    for (size_t i = 0; i < count; i++) table[i] = calloc(elements, size);
    return table;
}

`;
  return `#include <stdlib.h>
#include "${header}"
#include "${runtime.header}"

${tensors.some(inBlocks) ? blocks : ""}int main(void) {
    void *args[] = {
${tensors.map(argument).join("\n")}
    };
    const void *consts[] = {${consts.join(", ") || "NULL"}};
    void *packed = ${aligned(packed_bytes)};
    void *workspace = ${aligned(workspace_bytes)};

    ${symbol}_prepare(consts, packed); // once
    ${symbol}_run(args, packed, workspace, tw_pool_run);
}`;
}

export const cCommands = (kernel, { source, runtime }) => `unzip ${bundleName(kernel)}
cc -O2 -march=native -ffp-contract=fast -fno-math-errno \\
  main.c ${source} ${runtime.source} -lm -pthread`;
