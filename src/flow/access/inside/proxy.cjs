// Sends Node's TLS connections, and those to port 80, through FTL's proxy. NODE_USE_ENV_PROXY does
// that only in newer versions, and never for a client that makes its own agent, as many SDKs do.
'use strict';
const dns = require('dns');
const net = require('net');
const tls = require('tls');
const { Duplex } = require('stream');

const PROXY = { host: '127.0.0.1', port: Number('PROXY_PORT') };
const LOCAL = /^(localhost(\.localdomain)?|.*\.localhost|ip6-(localhost|loopback)|ftl|127\.[\d.]+|0\.0\.0\.0|::1?)$/i;

// The sandbox has no name server to answer for the names below `localhost`.
for (const resolver of [dns, dns.promises]) {
  resolver.lookup = new Proxy(resolver.lookup, {
    apply: (lookup, self, [host, ...rest]) => lookup.call(self, /\.localhost$/i.test(host) ? 'localhost' : host, ...rest),
  });
}

// Holds back what is written until the proxy has agreed.
function tunnel(socket, target) {
  let waiting = null;
  let open = false;
  let head = '';
  const stream = new Duplex({
    read: () => open && socket.resume(),
    write(chunk, _, done) {
      if (open) socket.write(chunk, done);
      else waiting = () => socket.write(chunk, done);
    },
    final: (done) => socket.end(() => done()),
    destroy(error, done) {
      socket.destroy();
      done(error);
    },
  });
  socket.on('data', (chunk) => {
    if (open) return void (stream.push(chunk) || socket.pause());
    head += chunk.toString('latin1');
    if (!head.includes('\r\n\r\n')) return;
    open = /^HTTP\/1\.. 200/.test(head);
    if (!open) stream.destroy(new Error(head.split('\r\n')[0].slice('HTTP/1.1 '.length)));
    else if (waiting) waiting();
  });
  socket.on('end', () => stream.push(null));
  socket.on('error', (error) => stream.destroy(error));
  socket.write(`CONNECT ${target} HTTP/1.1\r\nHost: ${target}\r\n\r\n`);
  return stream;
}

const plain = net.connect;
net.connect = net.createConnection = function (options, ...rest) {
  const { host, port, path } = Object(options);
  if (!host || Number(port) !== 80 || path || LOCAL.test(host)) return plain.call(this, options, ...rest);
  const raw = plain({ ...PROXY, noDelay: true });
  const stream = tunnel(raw, `${net.isIPv6(host) ? `[${host}]` : host}:80`);
  for (const method of ['ref', 'unref', 'setKeepAlive', 'setNoDelay']) {
    stream[method] = (...values) => (raw[method](...values), stream);
  }
  stream.setTimeout = (time, then) => (raw.setTimeout(time), then ? stream.once('timeout', then) : stream);
  for (const event of ['connect', 'timeout']) raw.on(event, () => stream.emit(event));
  return typeof rest[0] === 'function' ? stream.once('connect', rest[0]) : stream;
};

const connect = tls.connect;
tls.connect = function (options, ...rest) {
  const { host, port, socket, path } = Object(options);
  if (!host || !port || socket || path || LOCAL.test(host)) return connect.call(this, options, ...rest);
  const raw = net.connect({ ...PROXY, noDelay: true });
  const target = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  const servername = options.servername || (net.isIP(host) ? undefined : host);
  const secure = connect.call(this, { ...options, servername, socket: tunnel(raw, target) }, ...rest);
  // An idle connection in a pool must not keep the program running.
  secure.ref = () => (raw.ref(), secure);
  secure.unref = () => (raw.unref(), secure);
  return secure;
};
