// Google's Node client on a tour of the API; test_official_clients.py holds what it must print.
const {createHash} = require('node:crypto');
const {readFileSync} = require('node:fs');
const {credentials, Metadata} = require('@grpc/grpc-js');
const {Bigtable} = require('@google-cloud/bigtable');

function secured({TOUR_CA, TOUR_TOKEN}) {
  if (!TOUR_CA) return {};
  const metadata = new Metadata();
  metadata.set('authorization', `Bearer ${TOUR_TOKEN}`);
  const token = credentials.createFromMetadataGenerator((_, give) => give(null, metadata));
  const sslCreds = credentials.combineChannelCredentials(credentials.createSsl(readFileSync(TOUR_CA)), token);
  const gzip = 2;
  return {sslCreds, 'grpc.default_compression_algorithm': gzip};
}

async function main(instanceId) {
  const bigtable = new Bigtable({projectId: 'tour', metricsEnabled: false, ...secured(process.env)});
  const [table] = await bigtable.instance(instanceId).createTable('tour', {
    families: ['f'],
    splits: ['g', 'n', 't'].map(key => Buffer.from(key)),
  });

  const large = Buffer.alloc(10 << 20).map((_, i) => i % 251);
  await table.row('m-large').save({f: {q: large}});
  const keyOf = i => String.fromCharCode(97 + (i % 26)) + String(i).padStart(4, '0');
  await table.insert(Array.from({length: 1000}, (_, i) => ({key: keyOf(i), data: {f: {q: `v${i}`}}})));

  await table.row('z-counter').increment('f:q', 5);
  const [counter] = await table.row('z-counter').increment('f:q', 7);
  console.log(`counter ${counter}`);

  const [filtered] = await table.getRows({filter: {value: /v99[0-2]/}});
  console.log(`filtered ${filtered.map(row => row.id)}`);

  const stream = table.createReadStream();
  const first = await new Promise((resolve, reject) => stream.once('data', resolve).on('error', reject));
  stream.end();
  console.log(`cancelled after ${first.id}`);

  const [rows] = await table.getRows({decode: false});
  const digest = createHash('sha256');
  for (const row of rows) {
    // The client turns any value of 8 bytes into a number.
    const {value} = row.data.f.q[0];
    digest.update(row.id).update(Buffer.isBuffer(value) ? value : Buffer.from(value.toString(16).padStart(16, '0'), 'hex'));
  }
  console.log(`scanned ${rows.length} ${digest.digest('hex')}`);

  const [samples] = await table.sampleRowKeys();
  console.log(`samples ${samples.map(sample => sample.key.toString()).filter(Boolean)}`);
  await bigtable.close();
}

main(process.argv[2]);
