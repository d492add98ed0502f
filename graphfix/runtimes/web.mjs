// onnxruntime-web's WebAssembly backend, in node or in a browser. protocol.py describes the requests.

const ARRAYS = {
  float16: Uint16Array, float32: Float32Array, float64: Float64Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};

// `host` has `version`, `fromBase64`, `toBase64`, and `read`, which gives a path's `model` and `externalData`.
export function answering(ort, host) {
  let session, outputs;

  function decode({ type, dims, data }) {
    if (type === "string") return new ort.Tensor(type, data, dims);
    if (!(type in ARRAYS)) throw new Error(`JavaScript has no array of ${type}`);
    return new ort.Tensor(type, new ARRAYS[type](host.fromBase64(data).buffer), dims);
  }

  function encode({ type, dims, data }) {
    if (type === "string") return { type, dims, data };
    return { type, dims, data: host.toBase64(new Uint8Array(data.buffer, data.byteOffset, data.byteLength)) };
  }

  async function answer({ load, run }) {
    if (load) {
      await session?.release();
      [session, outputs] = [undefined, load.outputs];
      ort.env.wasm.numThreads = load.threads;
      const { model, externalData } = await host.read(load.path);
      session = await ort.InferenceSession.create(model, { executionProviders: ["wasm"], externalData });
      return {};
    }
    if (!run) return { version: `${ort.env.versions.web} in ${host.version}` };
    const results = await session.run(Object.fromEntries(Object.entries(run).map(([x, y]) => [x, decode(y)])));
    return { outputs: outputs.map((name) => encode(results[name])) };
  }

  return (request) => answer(request).catch((error) => ({ error: String(error) }));
}
