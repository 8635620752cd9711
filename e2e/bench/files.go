package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// The files in a contender's folder.
const (
	certFile    = "cert.pem" // with its key
	envoyFolder = "envoy"
)

func writeFiles(dir string) error {
	cert, err := selfSigned()
	return errors.Join(err,
		os.WriteFile(filepath.Join(dir, certFile), cert, 0o600),
		os.Mkdir(filepath.Join(dir, envoyFolder), 0o700),
		os.WriteFile(filepath.Join(dir, envoyFolder, "bench.yaml"), []byte(envoyFile), 0o600),
	)
}

func selfSigned() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	return append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...,
	), errors.Join(certErr, keyErr)
}

// clientTLS returns the settings with which to call m, or nil for plain text.
func (m Member) clientTLS() (*tls.Config, error) {
	if m.Token == "" {
		return nil, nil
	}
	cert, err := os.ReadFile(filepath.Join(m.Dir, certFile))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	return &tls.Config{RootCAs: roots, ServerName: "127.0.0.1"}, err
}
