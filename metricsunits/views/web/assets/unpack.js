// Reading what packing.py wrote.

async function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).arrayBuffer();
}

async function inflateText(id) {
  return new TextDecoder().decode(await inflate(byId(id).textContent));
}

// Gives each statistic of a set of curves `line(name, slave)`, which returns that line's {x, y}.
async function unpack(set) {
  const lines = set.names.length * set.slaves.length;
  for (const statistic of set.statistics) {
    const buffer = await inflate(statistic.bytes);
    const { points, gap_bytes: width } = statistic;
    const counts = new Uint32Array(buffer, 0, lines);
    const bounds = new Float32Array(buffer, 4 * lines, 2 * lines);
    const planes = new Uint8Array(buffer, 12 * lines);
    const offsets = new Uint32Array(lines + 1);
    for (let line = 0; line < lines; line++) offsets[line + 1] = offsets[line] + counts[line];
    const codes = new Uint16Array(points);
    for (let at = 0, code = 0; at < points; at++) {
      code = codes[at] =
        (code + planes[width * points + at] + 256 * planes[(width + 1) * points + at]) & 65535;
    }
    statistic.has = (name) => offsets[(name + 1) * set.slaves.length] > offsets[name * set.slaves.length];
    statistic.line = (name, slave) => {
      const line = name * set.slaves.length + slave;
      const least = bounds[line];
      const rise = (bounds[lines + line] - least) / set.levels;
      const x = [];
      const y = [];
      for (let at = offsets[line], position = set.buckets.start; at < offsets[line + 1]; at++) {
        for (let plane = 0; plane < width; plane++) position += planes[plane * points + at] * 256 ** plane;
        const code = codes[at];
        const magnitude = Math.min(2 ** (least + ((code - 4) >> 1) * rise), Number.MAX_VALUE);
        x.push(position / set.ticks);
        y.push(code < 4 ? [0, NaN, Infinity, -Infinity][code] : code & 1 ? -magnitude : magnitude);
      }
      return { x, y };
    };
  }
}
