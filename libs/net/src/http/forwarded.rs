//! Plain HTTP through a proxy. `ureq` would ask for a tunnel, which most proxies allow only to port
//! 443. As curl does, we send the proxy the request itself, with the whole URL.

use data_encoding::BASE64;
use ureq::unversioned::transport::{Buffers, ConnectionDetails, Connector, NextTimeout, Transport};
use ureq::{Error, ProxyProtocol};

#[derive(Debug)]
pub struct Forwarding;

pub struct Forwarded {
    proxy: Box<dyn Transport>,
    origin: String,
    /// The header with the proxy's credentials, if it takes any.
    authorization: String,
    is_between_requests: bool,
}

impl Connector for Forwarding {
    type Out = Forwarded;

    fn connect(
        &self,
        details: &ConnectionDetails<'_>,
        _: Option<()>,
    ) -> Result<Option<Forwarded>, Error> {
        let proxy = details.config.proxy().filter(|proxy| {
            !details.needs_tls()
                && matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https)
        });
        let Some(proxy) = proxy else { return Ok(None) };
        let direct = ureq::Agent::config_builder().proxy(None).build();
        let to_proxy = ConnectionDetails {
            uri: proxy.uri(),
            addrs: details.resolver.resolve(proxy.uri(), &direct, details.timeout)?,
            config: &direct,
            current_time: details.current_time.clone(),
            run_connector: details.run_connector.clone(),
            register_shutdown: details.register_shutdown.clone(),
            ..*details
        };
        let authorization = proxy.username().map(|user| {
            let pair = format!("{user}:{}", proxy.password().unwrap_or_default());
            format!("Proxy-Authorization: Basic {}\r\n", BASE64.encode(pair.as_bytes()))
        });
        let port = details.uri.port().map(|port| format!(":{port}")).unwrap_or_default();
        Ok(Some(Forwarded {
            proxy: (details.run_connector)(&to_proxy)?,
            origin: format!("http://{}{port}", details.uri.host().unwrap_or_default()),
            authorization: authorization.unwrap_or_default(),
            is_between_requests: true,
        }))
    }
}

impl Transport for Forwarded {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.proxy.buffers()
    }

    fn transmit_output(&mut self, bytes: usize, timeout: NextTimeout) -> Result<(), Error> {
        if !std::mem::take(&mut self.is_between_requests) {
            return self.proxy.transmit_output(bytes, timeout);
        }
        let output = self.proxy.buffers().output();
        let (capacity, head) = (output.len(), &output[..bytes]);
        let after = |end| head.iter().position(|&byte| byte == end).map_or(bytes, |at| at + 1);
        let (path, headers) = (after(b' '), after(b'\n'));
        let (origin, authorization) = (self.origin.as_bytes(), self.authorization.as_bytes());
        let head =
            [&head[..path], origin, &head[path..headers], authorization, &head[headers..]].concat();
        head.chunks(capacity).try_for_each(|chunk| {
            self.proxy.buffers().output()[..chunk.len()].copy_from_slice(chunk);
            self.proxy.transmit_output(chunk.len(), timeout)
        })
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.is_between_requests = true;
        self.proxy.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.proxy.is_open()
    }
}

impl std::fmt::Debug for Forwarded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Forwarded")
    }
}
