// The settings of an oidc-provider for the tests: provider.mjs PACKAGES PORT KEY...
// Each key's id is its file's name, and the first signs. It prints each grant's type.
import { createPrivateKey } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';

const [packages, port, ...files] = process.argv.slice(2);
const { default: Provider } = await import(`${packages}/node_modules/oidc-provider/lib/index.js`);
const keys = files.map((kid) => ({ ...createPrivateKey(readFileSync(kid)).export({ format: 'jwk' }), kid }));

const provider = new Provider(`https://127.0.0.1:${port}`, {
  jwks: { keys },
  clients: [{
    client_id: 'kubectl',
    application_type: 'native',
    token_endpoint_auth_method: 'none',
    redirect_uris: ['http://127.0.0.1/callback'],
    id_token_signed_response_alg: keys[0].kty === 'RSA' ? 'RS256' : 'ES256',
    grant_types: ['authorization_code', 'refresh_token', 'urn:ietf:params:oauth:grant-type:device_code'],
  }],
  features: { deviceFlow: { enabled: true } },
  claims: { email: ['email', 'email_verified'] },
  conformIdTokenClaims: false,
  cookies: { keys: ['for the tests'] },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, email: `${sub}@example.org`, email_verified: true }),
  }),
});
provider.on('grant.success', ({ oidc }) => console.log(`granted ${oidc.params.grant_type}`));
provider.use(async (context, next) => {
  await next();
  if (context.path === '/jwks' && process.env.KEYS_MAX_AGE) {
    context.set('Cache-Control', `public, max-age=${process.env.KEYS_MAX_AGE}`);
  }
});
const tls = { cert: readFileSync('server.crt'), key: readFileSync('server.key') };
createServer(tls, provider.callback()).listen(port, '127.0.0.1');
