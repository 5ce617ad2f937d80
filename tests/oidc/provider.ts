// The settings of an oidc-provider for the tests: provider.ts PORT KEY...
// Each key's id is its file's name, and the first signs. It prints each grant's type and each fetch of the keys.
import { createPrivateKey } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import Provider, { type Account, type JWK, type KoaContextWithOIDC } from 'oidc-provider';

function readKey(kid: string): JWK {
  return { ...createPrivateKey(readFileSync(kid)).export({ format: 'jwk' }), kid };
}

function findAccount(_: KoaContextWithOIDC, sub: string): Account {
  return { accountId: sub, claims: () => ({ sub, email: `${sub}@example.org`, email_verified: true }) };
}

const [port, ...files]: string[] = process.argv.slice(2);
const keys: JWK[] = files.map(readKey);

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
  findAccount,
});
provider.on('grant.success', ({ oidc }) => console.log(`granted ${String(oidc.params?.grant_type)}`));
provider.use(async (context, next) => {
  await next();
  if (context.path !== '/jwks') {
    return;
  }
  console.log('sent the keys');
  if (process.env.KEYS_MAX_AGE) {
    context.set('Cache-Control', `public, max-age=${process.env.KEYS_MAX_AGE}`);
  }
});
const tls = { cert: readFileSync('server.crt'), key: readFileSync('server.key') };
createServer(tls, provider.callback()).listen(Number(port), '127.0.0.1');
