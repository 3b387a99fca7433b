// `heavy` takes three times as long as `light`.
function heavy(n) { // HOT
  let x = 1;
  for (let i = 0; i < n; i++) x = (x * 31 + i) % 1000003;
  return x;
}

function light(n) {
  let x = 2;
  for (let i = 0; i < n; i++) x = (x * 31 + i) % 1000003;
  return x;
}

function driver(n) {
  return heavy(3 * n) + light(n);
}

for (let round = 0; round < 50; round++) driver(1e6);
