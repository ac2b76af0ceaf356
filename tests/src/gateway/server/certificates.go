// A test CA, which certifies whatever name is asked for. A few names get a faulty certificate.

package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"sync"
	"time"
)

// sign makes a certificate for a new key, which signs it itself if there is no issuer.
func sign(template x509.Certificate, issuer *tls.Certificate) tls.Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template.SerialNumber = must(rand.Int(rand.Reader, big.NewInt(1<<62)))
	template.NotBefore = time.Now().Add(-48 * time.Hour)
	template.BasicConstraintsValid = true
	if template.NotAfter.IsZero() {
		template.NotAfter = time.Now().Add(48 * time.Hour)
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: &template, PrivateKey: key}
	}
	der := must(x509.CreateCertificate(rand.Reader, &template, issuer.Leaf, key.Public(), issuer.PrivateKey))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: must(x509.ParseCertificate(der))}
}

func newAuthority(name string) *tls.Certificate {
	template := x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, KeyUsage: x509.KeyUsageCertSign}
	authority := sign(template, nil)
	return &authority
}

func configFor(name string, authority *tls.Certificate) *tls.Config {
	leaf := x509.Certificate{
		Subject:     pkix.Name{Organization: []string{"test server"}},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	protocols := []string{"h2", "http/1.1"}
	switch name {
	case "wrong-name.test":
		name = "elsewhere.test"
	case "wrong-ca.test":
		authority = newAuthority("unknown CA")
	case "expired.test":
		leaf.NotAfter = time.Now().Add(-time.Hour)
	case "http1.test":
		protocols = protocols[1:]
	}
	if address := net.ParseIP(name); address != nil {
		leaf.IPAddresses = []net.IP{address}
	} else {
		leaf.DNSNames = []string{name}
	}
	return &tls.Config{Certificates: []tls.Certificate{sign(leaf, authority)}, NextProtos: protocols}
}

func newTLSConfig() *tls.Config {
	authority := newAuthority("test CA")
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Leaf.Raw})
	check(os.WriteFile(inFolder("ca.pem"), certificate, 0o644))
	var configs sync.Map
	return &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		name := hello.ServerName
		if name == "" {
			name = hello.Conn.LocalAddr().(*net.TCPAddr).IP.String()
		}
		config, ok := configs.Load(name)
		if !ok {
			config, _ = configs.LoadOrStore(name, configFor(name, authority))
		}
		return config.(*tls.Config), nil
	}}
}
