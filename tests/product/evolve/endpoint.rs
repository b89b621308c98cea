//! An OpenAI-compatible endpoint that a test scripts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use quinn::rustls::crypto::aws_lc_rs;
use quinn::rustls::pki_types::pem::PemObject;
use quinn::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use quinn::rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::support::text;

/// For 127.0.0.1, until the year 9999. It is self-signed, by the Ed25519 key whose seed is 32 bytes of 7.
pub const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----
MIHhMIGUoAMCAQICAQEwBQYDK2VwMA8xDTALBgNVBAMMBHRlc3QwIBcNMjAwMTAx
MDAwMDAwWhgPOTk5OTAxMDEwMDAwMDBaMA8xDTALBgNVBAMMBHRlc3QwKjAFBgMr
ZXADIQDqSmxj4pxSCr71UHsTLsX5lUd2rr6+e5JCHuppFEbSLKMTMBEwDwYDVR0R
BAgwBocEfwAAATAFBgMrZXADQQDmJwCmpdDcgY5wSeAXJ3yC3S7TaU3nQpRo4MZ4
jyOZR5wLBk4FyZHjc5Nizj7YH3m1sOB6rynzY6yG3zKQRf8B
-----END CERTIFICATE-----
";

/// A model on loopback. It keeps the head and the body of each request.
pub struct Endpoint {
    pub url: String,
    asked: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Endpoint {
    /// `answer` gets the request's number and its body, and gives the whole response.
    pub fn new(answer: impl Fn(usize, &Value) -> String + Send + 'static) -> Self {
        Self::serve("http", |stream| stream, answer)
    }

    pub fn with_tls(answer: impl Fn(usize, &Value) -> String + Send + 'static) -> Self {
        let pkcs8 = [&b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20"[..], &[7; 32]].concat();
        let chain = vec![CertificateDer::from_pem_slice(CERTIFICATE.as_bytes()).unwrap()];
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::Pkcs8(pkcs8.into()));
        let config = Arc::new(config.unwrap());
        Self::serve(
            "https",
            move |stream| StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream),
            answer,
        )
    }

    fn serve<S: Read + Write>(
        scheme: &str,
        wrap: impl Fn(TcpStream) -> S + Send + 'static,
        answer: impl Fn(usize, &Value) -> String + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = Self { url: format!("{scheme}://{}/v1", listener.local_addr().unwrap()), asked: Arc::default() };
        let asked = endpoint.asked.clone();
        std::thread::spawn(move || {
            for (number, stream) in listener.incoming().enumerate() {
                let mut stream = BufReader::new(wrap(stream.unwrap()));
                // A client that distrusts the certificate sends no request.
                if stream.fill_buf().is_err() {
                    continue;
                }
                let head: Vec<_> =
                    stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
                let body: Value = serde_json::from_reader(stream.by_ref().take(length.parse().unwrap())).unwrap();
                let response = answer(number, &body);
                asked.lock().unwrap().push((head.join("\n"), body));
                let _ = stream.get_mut().write_all(response.as_bytes());
            }
        });
        endpoint
    }

    pub fn asked(&self) -> Vec<(String, Value)> {
        self.asked.lock().unwrap().clone()
    }
}

pub fn response(status: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nRetry-After: 0\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

pub fn says(content: &str) -> String {
    let usage = json!({"prompt_tokens": 900, "completion_tokens": 100});
    response("200 OK", &json!({"choices": [{"message": {"content": content}}], "usage": usage}).to_string())
}

pub fn prompt(request: &Value) -> String {
    text(&request["messages"][0]["content"])
}
