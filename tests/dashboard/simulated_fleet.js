// Real programs for the page's test: daemons on simulated hosts, Prometheus and the dashboard.

import assert from 'node:assert/strict';
import {execFile, spawn} from 'node:child_process';
import {once} from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import os from 'node:os';
import {setTimeout as sleep} from 'node:timers/promises';
import {fileURLToPath} from 'node:url';
import {promisify} from 'node:util';

// It only ends a test that has already failed.
export const PATIENCE_MS = Number(process.env.GPUPART_PATIENCE_MS ?? 120_000);
const BIN = `${process.env.GPUPART_BUILD_DIR ?? fileURLToPath(new URL('../../build', import.meta.url))}/bin`;

/** Repeats `check` until it does not throw, and returns its result. */
export async function eventually(check) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(100)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

export async function run(program, ...args) {
  return (await promisify(execFile)(program, args)).stdout;
}

export const simulator = (...args) => run(`${BIN}/gpupart-sim`, ...args);

export class SimulatedFleet {
  #dir = fs.mkdtempSync(`${os.tmpdir()}/gpupart-page.`);
  #children = new Set();
  #exporter;
  daemons = new Map();

  #write(name, content) {
    fs.writeFileSync(`${this.#dir}/${name}`, content);
    return `${this.#dir}/${name}`;
  }

  #start(program, ...args) {
    const child = spawn(program, args, {stdio: ['ignore', 'pipe', 'pipe']});
    child.output = '';
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (child.output += text));
    this.#children.add(child);
    child.on('exit', () => this.#children.delete(child));
    return child;
  }

  #awaitOutput(child, pattern) {
    return eventually(() => child.output.match(pattern) ?? assert.fail(`${child.spawnfile} said: ${child.output}`));
  }

  address(name) {
    return `unix:${this.#dir}/${name.split('.')[0]}.sock`;
  }

  control(name, ...args) {
    return run(`${BIN}/gpupartctl`, '--address', this.address(name), ...args);
  }

  simulate(name, ...args) {
    return simulator('--dir', `${this.#dir}/${name}`, ...args);
  }

  async startHost(name, description, monitorSeconds, config = {}) {
    this.daemons.set(name, this.#start(`${BIN}/gpupartd`,
      '--config', this.#write(`${name}.json`, JSON.stringify({monitor_interval_seconds: monitorSeconds, ...config})),
      '--simulate', this.#write(`${name}.pci`, `host ${name}\n${description.replace(/^host .*$/m, '')}`),
      '--state-dir', `${this.#dir}/${name}`, '--listen', this.address(name),
      ...(config.listen ?? []).flatMap((address) => ['--listen', address])));
    await eventually(() => fs.accessSync(this.address(name).replace('unix:', '')));
  }

  /** Returns the paths of a certificate that is its own authority, and of its key. */
  async makeCertificate(name) {
    const [certificate, key] = ['pem', 'key'].map((ending) => `${this.#dir}/${name}.${ending}`);
    await run('openssl', 'req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:prime256v1', '-nodes', '-subj', `/CN=${name}`,
      '-addext', 'subjectAltName=IP:127.0.0.1', '-keyout', key, '-out', certificate);
    return {certificate, key};
  }

  /** Returns the URL of a Prometheus that scrapes `metrics()`. */
  async startPrometheus(metrics) {
    this.#exporter = http.createServer((request, response) => response.end(metrics())).listen(0, '127.0.0.1');
    await once(this.#exporter, 'listening');
    const targets = [`127.0.0.1:${this.#exporter.address().port}`];
    const config = {scrape_configs: [{job_name: 'dcgm', scrape_interval: '1s', static_configs: [{targets}]}]};
    this.prometheus = this.#start('prometheus', '--web.listen-address=127.0.0.1:0',
      `--storage.tsdb.path=${this.#dir}/tsdb`, `--config.file=${this.#write('prometheus.yml', JSON.stringify(config))}`);
    return `http://${(await this.#awaitOutput(this.prometheus, /"Listening on" address=(\S+)\n/))[1]}`;
  }

  /** Returns its URL. A name with a colon is an address. */
  async startDashboard(names, ...options) {
    const hosts = this.#write('hosts', names.map((name) => `${name.includes(':') ? name : this.address(name)}\n`).join(''));
    this.dashboard = this.#start(`${BIN}/gpupartctl`, 'dashboard', '--hosts', hosts, ...options);
    return (await this.#awaitOutput(this.dashboard, /(http:\S+)\n/))[1];
  }

  async stop() {
    this.#exporter?.close();
    await Promise.all([...this.#children].map((child) => child.kill('SIGKILL') && once(child, 'exit')));
    fs.rmSync(this.#dir, {recursive: true, force: true, maxRetries: 10});
  }
}
