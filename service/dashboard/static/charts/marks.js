// How each kind of layer is drawn. A mark is given its points in canvas pixels, and gives paths to fill or stroke.

function dots(points, { radius }) {
  const fill = new Path2D();
  const drawn = new Set(); // of thousands of points, many land on the same spot
  const side = Math.floor(2 * radius); // tiny points are squares of whole pixels, which are far quicker to fill
  const grain = radius / 1.5;
  for (const [x, y] of points) {
    const spot = Math.round(x / grain) * 65536 + Math.round(y / grain);
    if (drawn.has(spot)) continue;
    drawn.add(spot);
    if (radius < 2) fill.rect(Math.round(x - radius), Math.round(y - radius), side, side);
    else (fill.moveTo(x + radius, y), fill.arc(x, y, radius, 0, 2 * Math.PI));
  }
  return { fill };
}

function crosses(points, { radius }) {
  const stroke = new Path2D();
  for (const [x, y] of points) {
    for (const slope of [radius, -radius]) (stroke.moveTo(x - radius, y - slope), stroke.lineTo(x + radius, y + slope));
  }
  return { stroke };
}

function line(points) {
  const stroke = new Path2D();
  for (const [x, y] of points) stroke.lineTo(x, y);
  return { stroke };
}

const steps = (points) =>
  line(
    points.flatMap(([x, y], i) =>
      i
        ? [
            [x, points[i - 1][1]],
            [x, y],
          ]
        : [[x, y]],
    ),
  );
const level = (points, { box }) =>
  line(
    points.flatMap(([, y]) => [
      [box.left, y],
      [box.left + box.width, y],
    ]),
  );

export const MARKS = { dots, crosses, line, steps, level };
